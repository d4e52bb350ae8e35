namespace: blocks
abi: python
python_dir: .

ops:
  - func: swiglu(Tensor gate, Tensor up) -> Tensor
    doc: Compute silu(gate) * up.
    dispatch:
      CPU, CUDA: blocks.kernels:swiglu
    tensors:
      gate, up, result: T[...]
    derivatives:
      gate: _swiglu_backward(grad, gate, up)
      up: swiglu(gate, grad)
    tags: [pointwise]

  - func: _swiglu_backward(Tensor d, Tensor gate, Tensor up) -> Tensor
    dispatch:
      CPU, CUDA: blocks.kernels:swiglu_backward
    tensors:
      d, gate, up, result: T[...]
    tags: [pointwise]
