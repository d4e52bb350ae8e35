# Ops for the rest of PyTorch: DTensor, ONNX, FlopCounterMode and Inductor.
namespace: parts
abi: python

ops:
  - func: product(Tensor a, Tensor b) -> Tensor
    dispatch: {CPU: "torch:mm"}
    tensors: {a: "T[M, K]", b: "T[K, N]", result: "T[M, N]"}
    autocast: lower_precision
    derivatives:
      a: product(grad, b.t())
      b: product(a.t(), grad)
    shardable: [M, K, N]
    flops: 2 * M * N * K
    onnx: torch:mm

  - func: product.scaled(Tensor a, float by) -> Tensor
    dispatch: {CPU: "torch:mul"}
    tensors: {a: "T[*S]", result: like(a)}
    flops: a.numel() / 2

  - func: norm(Tensor x, Tensor weight, Tensor? bias=None, *, float eps=1e-6) -> Tensor
    dispatch: {CPU: "parts.kernels:norm"}
    tensors: {x: "T[..., D]", "weight, bias": "T[D]", result: like(x)}
    derivatives:
      x, weight, bias: _norm_backward(grad, x, weight, eps)
    shardable: [...]
    flops: x.numel() * (4 if bias is None else 5)
    reference: parts.kernels:norm
    onnx: parts.kernels:norm

  - func: _norm_backward(Tensor d, Tensor x, Tensor weight, float eps) -> (Tensor, Tensor, Tensor)
    dispatch: {CPU: "parts.kernels:norm_backward"}
    tensors: {"d, x, result0": "T[*B, D]", "weight, result1, result2": "T[D]"}
    shardable: [B]
    flops: 11 * prod(B) * D

  - func: gate(Tensor x, Tensor y) -> Tensor out
    dispatch: {CPU: "parts.kernels:gate"}
    structured: true
    tensors: {"x, y, out": "T[...]"}
    derivatives:  # not the true ones, so that a test can tell where a gradient is from
      x: 3 * grad * y
      y: grad * x.sin()
    tags: [pointwise]
    autogen: [out, inplace]
    inline: [CPU]
    flops: 2 * out_size
    let: {out_size: "max(x.numel(), y.numel())"}
    onnx: parts.kernels:gate_reference
    test: {waive: {grad: on purpose, gradgrad: on purpose}}

  - func: softmax(Tensor x, int dim=-1) -> Tensor
    dispatch: {CPU: "torch:softmax"}
    axes: {dim: x}
    tensors: {x: "T[*S]", result: like(x)}
    derivatives:
      x: result * (grad - total(grad * result, dim).unsqueeze(dim))
    shardable: [S]

  - func: total(Tensor x, int dim) -> Tensor
    dispatch: {CPU: "torch:sum"}
    axes: {dim: x}
    tensors: {x: "T[*S]", result: "T[*S[:dim], *S[dim + 1:]]"}
    require: x.dim() > 0
    derivatives:
      x: grad.unsqueeze(dim).expand(S)
    shardable: [S]

  - func: running(Tensor x) -> Tensor
    dispatch:
      CPU: torch:cumsum(x, 0)
    tensors: {"x, result": "T[...]"}
    derivatives:
      x: grad.sum(0, keepdim=True) - running(grad) + grad
    require: x.dim() > 0

  - func: shrink(Tensor x) -> Tensor
    dispatch:
      CPU: torch:div(x, N)
    tensors: {"x, result": "T[N, D]"}
    derivatives:
      x: shrink(grad)
    tags: [pointwise]

  - func: lookup(Tensor table, Tensor index) -> Tensor
    dispatch:
      CPU: torch:index_select(table, 0, index)
    tensors: {table: "T[V, D]", index: "int64[K]", result: "T[K, D]"}
    batchable: [K, D]
    test: {values: {index: range(V)}}

  - func: pair(Tensor x, Tensor y) -> (Tensor first, Tensor second)
    dispatch: {CPU: "parts.kernels:pair"}
    tensors: {"x, y, first, second": "T[N, D]"}
    derivatives:
      x: (grad_first + grad_second).mul(2) - grad_second
      y: grad_second
    batchable: [N, D]

  - func: scale_(Tensor(a!) x, Tensor w) -> Tensor(a!)
    dispatch: {CPU: "torch:Tensor.mul_"}
    tensors: {"x, w": "T[...]"}
    derivatives:
      x: grad * w
      w: grad * x
    tags: [pointwise]
    inline: [CPU]
    onnx: torch:Tensor.mul_

  - func: accumulate(Tensor(a!) sums, Tensor x) -> (Tensor(a!), Tensor squares)
    dispatch: {CPU: "parts.kernels:accumulate"}
    tensors: {sums: "T[D]", "x, squares": "T[N, D]"}
    shardable: [N, D]

  - func: step(Tensor![] params, Tensor[] grads, float rate) -> Tensor[] squares
    dispatch: {CPU: "parts.kernels:step"}
    tensors: {params: "each(T[...])", grads: each(like(params)), squares: "each(T[()])"}
    shardable: [...]

  - func: noise(Tensor x) -> Tensor
    dispatch: {CPU: "parts.kernels:noise"}
    tensors: {"x, result": "T[...]"}
    derivatives:
      x: grad
    tags: [pointwise, nondeterministic_seeded]

  - func: positives(Tensor x) -> Tensor
    dispatch: {CPU: "parts.kernels:positives"}
    tensors: {x: "T[N]", result: "T[dynamic(N)]"}
    onnx: parts.kernels:positives

  - func: unruled(Tensor x) -> (Tensor, int)
    dispatch: {CPU: "parts.kernels:unruled"}

  - func: tiled(Tensor x, int[2] times=2) -> Tensor
    dispatch: {CPU: "torch:tile"}
    onnx: parts.kernels:tiled_in_onnx
    samples: parts.kernels:tiled_samples

  - func: distinct(Tensor x) -> Tensor
    dispatch: {CPU: "torch:unique"}
    tensors: {x: "T[N]", result: "T[dynamic(N)]"}
    onnx: parts.kernels:distinct_in_onnx
    test: {values: {x: [1.0, 2.0, 3.0]}}

  - func: twins(Tensor x) -> (Tensor a, Tensor b, Tensor same)
    dispatch: {CPU: "parts.kernels:twins"}
    tensors: {"x, a, b, same": "T[...]"}
    inline: [CPU]
    onnx: parts.kernels:twins

  - func: layouts(Tensor x) -> (Tensor by_columns, Tensor as_given)
    dispatch: {CPU: "parts.kernels:layouts"}
    tensors: {x: "T[N, D]", by_columns: "permuted(T[N, D], [1, 0])", as_given: like(x)}
    strided: [x]
    batchable: [N]

  - func: flagged(Tensor x, SymBool flag, int[4] pad=1, int[2] by=[1, 2]) -> (Tensor, SymBool)
    dispatch: {CPU: "parts.kernels:flagged"}

  - func: twice(Tensor x) -> Tensor
    dispatch: {CompositeImplicitAutograd: "parts.kernels:twice"}
    tensors: {x: "T[N, N]"}
