# Ops that are easy to get silently wrong.
namespace: edges
kernel_api: stable
build:
  headers: [kernels.h]

ops:
  - func: bump(Tensor![] xs) -> ()
    dispatch: {CPU: kernels::bump}
    tensors: {xs: "each(T[...])"}

  - func: bump.inside(Tensor![] xs) -> ()
    dispatch: {CompositeImplicitAutograd: "edges_kernels:bump"}
    tensors: {xs: "each(T[...])"}

  - func: bump.inline(Tensor![] xs) -> ()
    dispatch: {CPU: "edges_kernels:bump"}
    tensors: {xs: "each(T[...])"}
    inline: [CPU]

  - func: sin_(Tensor! m) -> ()
    dispatch: {CPU: "torch:sin_"}
    tensors: {m: "T[...]"}
    derivatives: {m: grad * m.cos()}
    inline: [CPU]

  - func: unwrapped(Tensor x) -> Tensor
    dispatch: {CPU: "edges_kernels:launch"}
    tensors: &same {x: "T[*S]", result: "T[*S]"}
    inline: [CPU]

  - func: borrowed(Tensor x) -> Tensor
    dispatch: {CPU: kernels::borrowed}
    tensors: *same

  - func: borrowed.twice(Tensor x) -> (Tensor a, Tensor b)
    dispatch: {CPU: kernels::borrowed_twice}
    tensors: {"x, a, b": "T[*S]"}

  - func: negated(Tensor x, bool is_used) -> Tensor
    dispatch: {CPU: kernels::negated}
    tensors: *same

  - func: conjugated(Tensor x) -> Tensor
    dispatch: {CPU: "edges_kernels:conjugated"}
    tensors: *same

  - func: energy(Tensor x) -> Tensor
    dispatch: {CompositeImplicitAutograd: "edges_kernels:energy"}
    autocast: fp32

  # Each result is a copy of an argument, as the kernel gets it.
  - func: arrived(Tensor x, Tensor on_host) -> (Tensor a, Tensor b)
    dispatch: {CPU: kernels::arrived}
    tensors: {x: "T[*S]", on_host: "U[*R]", a: "T[*S]", b: "U[*R]"}
    host_ok: [on_host]
    autocast: lower_precision
    derivatives: {x: grad_a, on_host: grad_b}

  - func: root(Tensor x) -> Tensor
    dispatch: {CPU: "edges_kernels:root"}
    tensors: *same
    derivatives:
      x: torch.where(x > 0, grad / (2 * result), 0)
    tangents: auto

  - func: root.masked(Tensor x) -> Tensor
    dispatch: {CPU: "edges_kernels:root"}
    tensors: *same
    derivatives:
      x: -(grad / (-2 * result)).masked_fill(x <= 0, 0)
    tangents: auto

  - func: root.flipped(Tensor x) -> Tensor
    dispatch: {CPU: "edges_kernels:flipped_root"}
    tensors: {"x, result": "T[N]"}
    derivatives:
      x: torch.where(x > 0, grad.flip(0) / (2 * result.flip(0)), 0)
    tangents: auto

  - func: root.summed(Tensor x) -> Tensor
    dispatch: {CPU: "edges_kernels:summed_root"}
    tensors: {x: "T[N]", result: "T[()]"}
    derivatives:
      x: (grad / (2 * x.sqrt())).where(x > 0, 0)
    tangents: auto

  - func: roots(Tensor[] xs) -> Tensor[]
    dispatch: {CPU: "edges_kernels:roots"}
    tensors: {xs: "each(T[...])", result: like(xs)}
    derivatives:
      xs: "[torch.where(y > 0, g / (2 * y), 0) for g, y in zip(grad, result)]"
    tangents: auto

  - func: norm(Tensor x) -> Tensor
    dispatch: {CPU: "edges_kernels:norm"}
    tensors: {x: "T[N, D]", result: "T[N]"}
    derivatives:
      x: torch.where(result.unsqueeze(-1) > 0, x * grad.div(result).unsqueeze(-1), 0)
    tangents: auto

  - func: widened(Tensor x, float by) -> Tensor
    dispatch: {CPU: "edges_kernels:widened"}
    tensors: {x: "T[N]", result: "float32[N]"}
    derivatives: {x: grad * by}
    tangents: auto

  - func: times(Tensor x, Tensor y) -> Tensor
    dispatch: {CPU: "torch:mul"}
    tensors: {"x, y, result": "T[...]"}
    derivatives: {x: grad * y.conj(), y: x.conj() * grad}
    tangents: auto

  - func: noisy(Tensor x) -> Tensor
    dispatch: {CPU: "edges_kernels:noisy"}
    tensors: {x: "T[N]", result: "T[dynamic(N)]"}

  - func: cube(Tensor x, str how) -> Tensor
    dispatch: {CPU: "edges_kernels:cube"}
    tensors: *same
    derivatives:
      x: _cube_backward(grad, x, how)

  - func: _cube_backward(Tensor d, Tensor x, str how) -> Tensor
    dispatch: {CPU: "edges_kernels:cube_backward"}
    tensors: {"d, x, result": "T[*S]"}

  - func: _cube_backward.inline(Tensor d, Tensor x, str how) -> Tensor
    dispatch: {CPU: "edges_kernels:cube_backward"}
    tensors: {"d, x, result": "T[*S]"}
    inline: [CPU]

  - func: on_gpu(Tensor x) -> Tensor
    dispatch: {CUDA: "edges_needs_gpu:kernel"}
    tensors: *same
    inline: [CUDA]

  - func: exp(Tensor x) -> Tensor
    <<: &exp
      dispatch: {CPU: kernels::exp}
      structured: true
      tensors: *same
      derivatives:
        x: _scaled(grad, result)
      tangents: auto

  - func: exp.whole(Tensor x) -> Tensor
    <<: *exp
    reference: torch:exp
    fallback: derivatives

  - func: exp.detached(Tensor x) -> Tensor
    <<: *exp
    derivatives:
      x: _scaled(grad, result.detach())

  - func: exp.again(Tensor x) -> Tensor
    <<: *exp
    derivatives:
      x: grad * _with_slope(x)[1]

  - func: _scaled(Tensor d, Tensor y) -> Tensor
    dispatch: {CPU: "torch:mul"}
    tensors: {"d, y, result": "T[*S]"}
    derivatives:
      d: _scaled(grad, y)
      y: non_differentiable
    tangents: auto

  - func: _with_slope(Tensor x) -> (Tensor y, Tensor d)
    dispatch: {CPU: "edges_kernels:with_slope"}
    tensors: {"x, y, d": "T[*S]"}
    derivatives:
      x: d * grad
      d: non_differentiable
    tangents: {y: d * x_t}

  - func: dropout(Tensor x, float p, int? seed=None) -> Tensor
    dispatch: {CPU: "edges_kernels:dropout"}
    tensors: *same
    reference: edges_kernels:dropout
    fallback: true

  - func: scaled(Tensor x, str how) -> Tensor
    dispatch: []
    tensors: *same
    reference: edges_kernels:scaled
    fallback: true

  - func: attend(Tensor x, float p) -> Tensor
    dispatch: []
    tensors: *same
    reference: edges_kernels:attend
    fallback: true

  - func: wide(Tensor x, int bits) -> Tensor
    dispatch: {CPU: kernels::idle}
    structured: true
    tensors: {x: "T[N]", result: "zeros(T[2 ** bits])"}

  - func: shifted(Tensor x, int bits) -> Tensor
    dispatch: {CPU: "edges_kernels:first"}
    tensors: *same
    derivatives:
      x: grad * 2 ** bits

  - func: maybe(Tensor x, bool is_wanted) -> (Tensor seen, Tensor? extra)
    dispatch: {CPU: kernels::maybe}
    structured: true
    tensors: {x: "T[()]", seen: "T[()]", extra: "zeros(T[()]) if is_wanted else None"}

  - func: numbers(Tensor x, int n=0, float a=0.0, int[] sizes=[]) -> Tensor
    dispatch: {CPU: kernels::numbers}
    structured: true
    tensors: {x: "T[()]", result: "T[()]"}
    derivatives: {x: grad}
    tangents: auto

  - func: ramp(SymInt n, *, Device? device=None) -> Tensor
    dispatch: {CPU: kernels::ramp}
    structured: true
    tensors: {result: "float32[n]"}
