# Several kernels for an op, layouts, and training with no extra memory.
namespace: tuned
kernel_api: stable
build:
  headers: [kernels.h]

ops:
  # Each kernel of these two fills the result with a number of its own.
  - func: which(Tensor x, bool twice=False, Tensor? bias=None) -> Tensor out
    structured: true
    dtypes: [float32, float64]
    tensors:
      x: T[N, D]
      bias: B[M]
      out: float32[()]
    strided: [x]
    dispatch:
      CPU:
        - name: fixed
          kernel: kernels::mark_instance<T, D, twice>(x, twice, out)
          dtypes: {T: [float32], B: [float32]}
          instances: {D: [2, 4]}
        - name: wide
          kernel: kernels::mark(1, out)
          when:
            - D >= 8 and x.is_cpu and not x.is_cuda
            - condition: x.is_contiguous()
              message: it reads whole vectors
        - name: on_gpu
          kernel: kernels::mark(2, out)
          when: capability() >= 80
        - name: biased
          kernel: kernels::mark(4, out)
          when: N == 7 and M > 1
        - name: short
          kernel: kernels::mark(3, out)
          when: N <= 3

  - func: which.mixed(Tensor x) -> Tensor out
    structured: true
    tensors:
      x: T[N]
      out: float32[()]
    dispatch:
      CPU:
        - name: first
          kernel: kernels::mark(1, out)
          when: N == 1
        - name: absent
          kernel: tuned_kernels:mark(2, out)
          needs: [math, no_such_module.kernels]
          when: N <= 3
        - name: second
          kernel: tuned_kernels:mark(3, out)
          needs: math
          when: N <= 2
        - name: third
          kernel: kernels::mark(4, out)
          when: N <= 3
        - name: broken
          kernel: tuned_kernels:mark(5, out)
          needs: tuned_broken
          when: N == 5
      CompositeExplicitAutograd: tuned_kernels:mark(6, out)

  - func: product(Tensor x, Tensor w) -> Tensor out
    structured: true
    dtypes: [bfloat16, float32, float64]
    tensors:
      x, w, out: T[N, D]
    batchable: [N]
    autocast: fp32
    autogen: [out]
    reference: tuned_kernels:plain_product
    dispatch:
      CPU:
        - name: fixed
          kernel: kernels::product_of<T, D>(x, w, out)
          dtypes: [float32, float64]
          instances: {D: [4, 16]}
        - name: few
          kernel: tuned_kernels:product_of
          when: N <= 4
        - reference
    derivatives:
      x: product(grad, w)
      w: product(grad, x)
    tangents: auto

  # These tell where their input lies: its address, and its two strides.
  - func: place.of_rows(Tensor x) -> Tensor out
    structured: true
    dispatch: {CPU: kernels::place}
    tensors:
      x: rows(float32[N, D])
      out: int64[3]

  - func: place.of_aligned(Tensor x) -> Tensor out
    structured: true
    dispatch: {CPU: kernels::place}
    tensors:
      x: aligned(float32[N, D], 16)
      out: int64[3]

  - func: place.of_aligned_rows(Tensor x) -> Tensor out
    structured: true
    dispatch: {CPU: kernels::place}
    tensors:
      x: aligned(rows(float32[N, D]), 16)
      out: int64[3]

  - func: place.of_aligned_columns(Tensor x) -> Tensor out
    structured: true
    dispatch: {CPU: kernels::place}
    tensors:
      x: aligned(permuted(float32[N, D], [1, 0]), 16)
      out: int64[3]

  - func: doubled(Tensor x) -> Tensor out
    structured: true
    dispatch: {CPU: kernels::double_aligned}
    dtypes: [float32]
    tensors:
      x: aligned(rows(T[N, D]), 16)
      out: like(x)
    batchable: [N]
    autogen: [out]
    reference: tuned_kernels:plain_doubled
    derivatives:
      x: doubled(grad)
    tangents: auto

  - func: doubled.in_place(Tensor! x) -> ()
    dispatch:
      CPU: kernels::double_aligned(x, x)
    tensors:
      x: aligned(float32[N, D], 16)

  - func: same(Tensor x) -> Tensor out
    dispatch: {CPU: kernels::same}
    tensors:
      x, out: aligned(float32[N, D], 16)

  - func: scaled_exp(Tensor x, Tensor w) -> (Tensor e, Tensor y)
    saved: [e]
    structured: true
    dispatch: {CPU: kernels::scaled_exp}
    dtypes: [float32, float64]
    tensors:
      x, w, e, y: T[N, D]
    batchable: [N]
    autocast: fp32
    reference: tuned_kernels:plain_scaled_exp
    onnx: tuned_kernels:plain_scaled_exp
    derivatives:
      x: reuse(e).mul_(w).mul_(grad)
      w: grad * e
    tangents: auto

  - func: energy(Tensor x, float scale=1.) -> (Tensor loss, Tensor? slope)
    saved: [slope]
    structured: true
    dispatch:
      CPU: kernels::energy(x, scale, needs_grad(x), loss, slope)
    dtypes: [float32, float64]
    tensors:
      x: T[N, D]
      loss: T[N]
      slope: like(x) if needs_grad(x) else None
    batchable: [N]
    autocast: fp32
    flops: 3 * N * D
    reference: tuned_kernels:plain_energy
    onnx: tuned_kernels:plain_energy
    derivatives:
      x: reuse(slope).mul_(grad[:, None])
    tangents: auto

  - func: told(Tensor x, Tensor w, *, int base=0) -> Tensor out
    structured: true
    dispatch:
      CPU: kernels::mark(base + (1 if needs_grad(x) else 0) + (2 if needs_grad(w) else 0), out)
    tensors:
      x, w: float32[N]
      out: float32[()]
    derivatives:
      out: non_differentiable
      x, w: non_differentiable

  - func: gate(Tensor a, Tensor b) -> Tensor out
    structured: true
    dispatch:
      CPU: kernels::product_of<T, 0>(a, b, out)
    dtypes: [float32, float64]
    tensors:
      a, b, out: T[*S]
    batchable: [S]
    autocast: fp32
    reference: tuned_kernels:plain_product
    derivatives:
      a, b: _gate_backward_(grad, reuse(a), reuse(b))

  - func: _gate_backward_(Tensor grad, Tensor(a!) a, Tensor(b!) b) -> (Tensor(a!), Tensor(b!))
    dispatch: {CPU: kernels::gate_backward}
    dtypes: [float32, float64]
    tensors:
      grad, a, b: T[*S]
    shardable: [S]

  - func: scale(Tensor x, Tensor w) -> Tensor out
    structured: true
    dispatch:
      CPU: kernels::product_of<T, 0>(x, w, out)
    dtypes: [float32, float64]
    tensors:
      x, w, out: T[*S]
    derivatives:
      x: reuse(grad).mul_(w)
      w: grad * x

  - func: square(Tensor x) -> Tensor out
    structured: true
    dispatch:
      CPU: kernels::product_of<T, 0>(x, x, out)
    dtypes: [float32, float64]
    tensors:
      x, out: T[*S]
    derivatives:
      x: reuse(x).add_(x).mul_(reuse(out).fill_(1)).mul_(grad)

  - func: step_(Tensor(a!) weight, Tensor by) -> Tensor(a!)
    dispatch: {CPU: kernels::step}
    tensors:
      weight, by: float32[N]
    shardable: [N]
    autocast: fp32
    derivatives: non_differentiable

  - func: positives(Tensor x, int extra=0) -> (Tensor first, SymInt count)
    dispatch: {CPU: kernels::positives}
    tensors:
      x, first: float32[N]
      count: dynamic(N)
    test:
      values: {extra: [0]}

  - func: count_positives(Tensor x) -> SymInt count
    dispatch:
      CPU: kernels::positives(x, 0)[1]
    tensors:
      x: float32[N]
      count: dynamic()
