# Ops for `opgen.watch`. Each kernel can be given a fault while it runs.
namespace: watched
abi: python

ops:
  - func: norm(Tensor x, Tensor w, float eps=1e-6) -> Tensor
    dispatch: {CPU: "watched_kernels:norm"}
    tensors: {x: "T[..., D]", w: "T[D]", result: like(x)}
    autocast: fp32
    derivatives:
      x, w: _norm_backward(grad, x, w, eps)
    reference: watched_kernels:plain_norm

  - func: _norm_backward(Tensor grad, Tensor x, Tensor w, float eps) -> (Tensor, Tensor)
    dispatch: {CPU: "watched_kernels:norm_backward"}
    tensors: {"grad, x": "T[*S, D]", w: "T[D]", result0: like(x), result1: like(w)}

  - func: relu(Tensor x) -> Tensor
    dispatch: {CPU: "watched_kernels:relu"}
    tensors: {x: "T[...]", result: like(x)}
    derivatives:
      x: _relu_backward(grad, x)
    tangents:
      result: x_t * (x > 0)
    reference: torch:relu

  - func: _relu_backward(Tensor grad, Tensor x) -> Tensor
    dispatch: {CPU: "watched_kernels:relu_backward"}
    tensors: {"grad, x": "T[...]", result: like(x)}

  - func: largest(Tensor x) -> Tensor
    dispatch: {CPU: "watched_kernels:largest"}
    tensors: {x: "T[N, D]", result: "T[N]"}
    derivatives:
      x: _largest_backward(grad, x)
    reference: watched_kernels:largest

  - func: _largest_backward(Tensor grad, Tensor x) -> Tensor
    dispatch: {CPU: "watched_kernels:largest_backward"}
    tensors: {grad: "T[N]", x: "T[N, D]", result: like(x)}

  - func: loss(Tensor logits, Tensor target) -> Tensor
    dispatch: {CompositeImplicitAutograd: "watched_kernels:loss"}
    tensors: {logits: "T[N, V]", target: "int64[N]"}
    reference: watched_kernels:plain_loss

  - func: scale_all_(Tensor![] xs, Tensor w) -> ()
    dispatch: {CPU: "watched_kernels:scale_all_"}
    tensors: {xs: "each(T[...])", w: "T[()]"}
    derivatives:
      xs: "[g * w for g in grad]"
      w: non_differentiable
    reference: watched_kernels:plain_scale_all_

  - func: project(Tensor x, Tensor w) -> Tensor
    dispatch: {CompositeImplicitAutograd: "watched_kernels:project"}
    reference: watched_kernels:plain_project

  - func: drop(Tensor x) -> Tensor
    dispatch: {CPU: "torch.nn.functional:dropout"}
    tensors: {x: "T[...]", result: like(x)}
    tags: [nondeterministic_seeded]
    reference: torch.nn.functional:dropout

  - func: double(Tensor x) -> Tensor
    dispatch: {CPU: "watched_kernels:double"}
    tensors: {x: "T[...]", result: like(x)}
    derivatives: {x: 2 * grad}
    reference: watched_kernels:plain_double

  - func: steep(Tensor x) -> Tensor
    dispatch: {CPU: "watched_kernels:double"}
    tensors: {x: "T[...]", result: like(x)}
    derivatives: {x: grad}
    reference: watched_kernels:double
    test: {waive: {grad: straight through}}
