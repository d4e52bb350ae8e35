# Kernels with argument lists of their own, defined in a header.
namespace: forms
kernel_api: stable
build:
  headers: [kernels.h]

ops:
  - func: segment(Tensor src, Tensor index, SymInt size, int dim=-1, bool is_max=False) -> Tensor
    dispatch:
      CPU: kernels::segment(src, index, dim, None, size, Mode::kMax if is_max else Mode::kSum, "x")[1]
    axes: {dim: src}
    tensors:
      src: float64[*S]
      index: int64[S[dim]]
      result: float64[*S[:dim], size, *S[dim + 1:]]
    derivatives:
      src: grad.reshape([*S[:dim], size, prod(S[dim + 1:])]).index_select(dim, index).reshape(S)
    test:
      values: {index: range(size), is_max: [false]}

  - func: running_sum(Tensor x, int dim=0) -> Tensor
    structured: true
    dispatch:
      CPU: kernels::running_sum<T>(result, x, prod(x.shape[dim + 1:]), x.size(dim))
    axes: {dim: x}
    dtypes: [float64, float32, int32]
    tensors:
      x: T[*S]
      result: T[*S]
    derivatives:
      x: running_sum(grad.flip(dim), dim).flip(dim)
    tangents:
      result: running_sum(x_t, dim)

  - func: axes_seen(Tensor x, int[] dims, int? other=None) -> Tensor
    structured: true
    dispatch: {CPU: kernels::axes_seen}
    axes: {"dims, other": x}
    tensors:
      x: float64[...]
      result: float64[...]
    batchable: [...]

  - func: quantize(Tensor x, Tensor offsets, int group=4) -> (Tensor q, Tensor scales)
    structured: true
    dispatch:
      CPU: kernels::quantize<T>(q, scales, x, workspace, B, G, group, x.element_size())
    dtypes: [float32, float64]
    let:
      G: cdiv(D, group)
    tensors:
      x: T[N, D]
      offsets: int32[2 * B + 1]
      q: like(x, dtype=int8)
      scales: permuted(float32[N, G], [1, 0])
    require: group > 0
    scratch:
      workspace: full(int64[B], 2 ** 60 + 1)
    host_ok: [offsets]

  - func: untouched(Tensor x, Tensor y, float value) -> (Tensor a, Tensor b, Tensor c, Tensor d)
    structured: true
    dispatch:
      CPU: kernels::nothing()
    strided: [x]
    tensors:
      x: T[N, D]
      y: U[2 * N + 1, 2 * M, 3 * M - 1]
      a: full(like(x, dtype=U), value)
      b: full(float32[M, sum(x.shape)], -inf)
      c: zeros(permuted(T[2, 3, 4], [2, 0, 1]))
      d: full(uint64[()], 2 ** 60 + 1)

  - func: first_in_memory(Tensor! x, Tensor y) -> Tensor
    dispatch:
      CPU: kernels::count_in_memory(x, y)
    tensors:
      x: permuted(float64[N, D], [1, 0])
      y: permuted(float64[N, D], [1, 0])
      result: like(y)

  - func: step(Tensor![] params, Tensor[] grads, Tensor[]? rates=None) -> Tensor[] sums
    structured: true
    dispatch: {CPU: kernels::step}
    dtypes: [float64, float32]
    tensors:
      params: each(T[..., D])
      grads: each(like(params))
      rates: each(T[()])
      sums: each(zeros(float64[D]))

  - func: halves(Tensor[] xs, int wrong=0) -> Tensor[]
    dispatch: {CPU: kernels::halves}
    tensors:
      xs: each(float64[2 * N])
      result: each(float64[N])
    test:
      values: {wrong: [0]}

  - func: several(Tensor x, int count) -> (Tensor, Tensor)
    dispatch: {CPU: kernels::several}
    tensors: {x: "float64[N]", "result0, result1": like(x)}

  - func: picked(Tensor x, int count) -> (Tensor, Tensor)
    dispatch:
      CPU: kernels::several(x, count)[2, 0]

  - func: lists(Tensor x, int[2] pair, int[] rest, int n=0xff, float scale=1) -> int[]
    dispatch:
      CPU: kernels::lists(pair, rest, pair, n * 2, scale, len(rest) > 1, n if n > 0 else None)

  - func: odd(Tensor x, int!? a=None, int b=0.0, int[] sizes) -> int
    dispatch:
      CPU: kernels::total(sum([b, *sizes]) + (a if a is not None else 0))

  - func: widest(Tensor x, float near, int far, float small) -> int
    dispatch:
      CPU: kernels::widest(near, far, small)

  - func: computed(Tensor x, int a, str symbol, int b) -> int
    dispatch:
      CPU: kernels::widest(a + b if symbol == "+" else a - b if symbol == "-" else a * b, 0, 0)

  - func: gate(Tensor x, Tensor w) -> Tensor
    structured: true
    dispatch:
      CPU: kernels::gate(result, x, w, D)
    let:
      middle: D
    tensors:
      x: float64[N, 2 * D]
      w: float64[N]
      result: float64[N, D]
    derivatives:
      x: torch.cat([grad * x[..., middle:], grad * x[:, :middle]], -1) * w[:, None]
      w: sum([(grad * x[:, :D] * x[:, D::1])[:, None].sum([1, 2]), torch.zeros_like(w)])

  - func: counted(Tensor x) -> Tensor
    structured: true
    dispatch:
      CPU: kernels::count_in_memory(result, result)
    tensors:
      x: permuted(float64[N, D], [1, 0])
      result: clone(x)

  - func: head(Tensor x, SymInt? count=None) -> Tensor
    dispatch:
      CPU: kernels::head(x, count)
    tensors:
      x: float64[N]
      result: float64[dynamic(N)] if count is None else float64[min(count, N)]
    require: count is None or count >= 0

  - func: digits(Tensor x, int a, bool is_same) -> int
    dispatch:
      CPU: kernels::digits(a, b, S)
    let:
      b: a if is_same else 2 * a
    tensors:
      x: T[*S]

  - func: ranks(Tensor[] xs, Tensor[] ys, Tensor z) -> Tensor[]
    structured: true
    dispatch:
      CPU: kernels::add_ranks(result, xs)
    tensors:
      xs: each(float64[..., 2 * N])
      ys: each(float64[N])
      z: float64[...]
      result: each(full(float64[()], 10 * N))

  - func: same_rows(Tensor x, int[] rows=[0, 1]) -> Tensor
    structured: true
    dispatch:
      CPU: kernels::nothing()
    tensors:
      x: float64[2, 2]
      result: clone(x)
    derivatives:
      x: grad[rows]

  - func: either(Tensor x, int? a, bool takes_a) -> float
    dispatch:
      CPU: kernels::or_nine(a if takes_a else 1.5)
