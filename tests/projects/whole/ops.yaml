# Derivatives of writes and of lists, derived tangents, fallbacks and variants.
namespace: whole
kernel_api: stable
build:
  headers: [kernels.h]

ops:
  - func: scale_(Tensor(a!) x, Tensor w) -> Tensor(a!)
    dispatch: {CPU: kernels::scale}
    <<: &floats
      dtypes: [float64, float32]
      autocast: fp32
    tensors: {"x, w": "T[...]"}
    derivatives:
      x: grad_x * w
      w: grad * x
    tangents: auto
    tags: [pointwise]

  - func: exp_(Tensor! x) -> ()
    dispatch: {CPU: kernels::exp}
    <<: *floats
    tensors: {x: "T[...]"}
    derivatives:
      x: grad * x_new
    tangents:
      x_new: x_t * x_new

  - func: add_and_scale(Tensor w, Tensor(a!) x, Tensor(b!) total) -> (Tensor(a!), Tensor square)
    dispatch: {CPU: kernels::add_and_scale}
    structured: true
    <<: *floats
    tensors: {"w, x, total, square": "T[*S]"}
    derivatives:
      w: grad_x * total_new
      x: grad_x * w + grad_total + 2 * grad_square * total_new
      total: grad_result0 * w + grad_total + 2 * grad_square * total_new
    tangents: auto

  - func: square_into(Tensor x, *, Tensor(a!) out) -> Tensor(a!)
    dispatch:
      CPU: kernels::product(out, x, x)
    <<: *floats
    tensors: {"x, out": "T[*S]"}
    derivatives:
      x: 2 * x * grad_out
      out: torch.zeros_like(out)
    tangents:
      result: 2 * x * x_t + torch.zeros_like(out) * out_t

  - func: square_(Tensor! x, Tensor? w=None) -> Tensor cube
    dispatch: {CPU: kernels::square}
    structured: true
    <<: *floats
    tensors: {"x, w, cube": "T[*S]"}
    derivatives:
      x: 2 * x * grad_x + 3 * x * x * grad_cube
      w: grad_x
    tangents: auto

  - func: remember(Tensor x, Tensor! last) -> Tensor
    dispatch: {CPU: kernels::remember}
    structured: true
    <<: *floats
    tensors: {"x, last, result": "T[*S]"}
    derivatives:
      x: grad * last
      last: non_differentiable
    tangents: auto

  - func: scale_all(Tensor[] xs, Tensor w) -> Tensor[]
    dispatch: {CPU: kernels::scale_all}
    structured: true
    <<: *floats
    tensors: {xs: "each(T[...])", w: "T[()]", result: like(xs)}
    derivatives:
      xs: scale_all(grad, w)
      w: torch.stack([(g * x).sum() for g, x in zip(grad, xs)]).sum()
    tangents:
      result: "[t * w + x * w_t for t, x in zip(xs_t, xs)]"

  - func: squares(Tensor?[] xs, Tensor w) -> Tensor
    dispatch: {CPU: kernels::squares}
    structured: true
    <<: *floats
    tensors: {"xs, w": "T[*S]", result: "clone(w)"}
    derivatives:
      xs: "[None if x is None else 2 * x * grad for x in xs]"
      w: grad
    tangents:
      result: w_t + sum(2 * x * t for x, t in zip(xs, xs_t) if x is not None)

  - func: negate(Tensor?[] xs) -> Tensor?[]
    dispatch: {CPU: kernels::negate}
    structured: true
    <<: *floats
    tensors: {xs: "each(T[...])", result: like(xs)}
    derivatives:
      xs: negate(grad)
    tangents:
      result: negate(xs_t)

  - func: step(Tensor![] params, Tensor[] updates, Tensor rate) -> ()
    dispatch: {CPU: kernels::step}
    <<: *floats
    tensors: {params: "each(T[...])", updates: each(like(params)), rate: "T[()]"}
    derivatives:
      params: "[g * rate for g in grad]"
      updates: grad
      rate: sum([(g * p).sum() for g, p in zip(grad_params, params)])
    tangents: auto

  - func: sums(Tensor[] xs) -> Tensor[]
    dispatch: {CPU: kernels::sums}
    structured: true
    <<: *floats
    tensors: {xs: "each(T[...])", result: "each(zeros(T[()]))"}
    derivatives:
      xs: "[g.expand(x.shape) for g, x in zip(grad, xs)]"
    tangents: auto

  - func: spread(Tensor x, SymInt count) -> Tensor
    dispatch:
      CPU: kernels::spread(result, x)
    structured: true
    <<: *floats
    tensors: {x: "T[N]", result: "T[count, N]"}
    derivatives:
      x: gather(grad)
    tangents: auto

  - func: gather(Tensor rows) -> Tensor
    dispatch: {CPU: kernels::gather}
    structured: true
    <<: *floats
    tensors: {rows: "T[M, N]", result: "zeros(T[N])"}
    derivatives:
      rows: spread(grad, M)
    tangents: auto
    autogen: [out]

  - func: wave(Tensor x, Tensor w, *, float shift=0.0) -> Tensor
    dispatch: {CPU: kernels::wave}
    structured: true
    <<: *floats
    tensors: {"x, w, result": "T[...]"}
    batchable: [...]
    shardable: [...]
    reference: whole_plain:wave
    fallback: true
    autogen: [out, inplace]

  - func: cube(Tensor x, Tensor w) -> Tensor
    dispatch: {CPU: kernels::cube}
    structured: true
    <<: *floats
    tensors: {"x, w, result": "T[*S]"}
    derivatives:
      x: _cube_backward(grad, x, w)
    tangents: auto
    reference: whole_plain:cube
    fallback: derivatives

  - func: _cube_backward(Tensor grad, Tensor x, Tensor w) -> Tensor
    dispatch: {CPU: kernels::cube_backward}
    structured: true
    <<: *floats
    tensors: {"grad, x, w, result": "T[*S]"}

  - func: both(Tensor x, Tensor y) -> (Tensor product, Tensor square)
    dispatch: {CPU: kernels::both}
    structured: true
    <<: *floats
    tensors: {"x, y": "T[*S]", "product, square": like(x)}
    derivatives:
      x: grad_product * y + 2 * x * grad_square
      y: grad_product * x
    shardable: [S]
    tangents: auto
    autogen: [out]

  - func: mix_(Tensor! x, Tensor![] ys) -> Tensor
    dispatch: {CUDA: kernels::on_gpu}
    <<: *floats
    tensors: {"x, ys, result": "T[*S]"}
    reference: whole_plain:mix_
    fallback: true

  - func: norm(Tensor x, Tensor weight, float eps=1e-6) -> Tensor
    dispatch: []
    <<: *floats
    tensors: {x: "T[..., D]", weight: "T[D]", result: like(x)}
    batchable: [...]
    require: eps > 0
    reference: whole_plain:norm
    fallback: true
    autogen: [out, inplace]
    test: {values: {eps: [0.1]}}
