namespace: gpu
kernel_api: stable
build:
  sources: [kernels.cu]

ops:
  - func: mul(Tensor x, Tensor y, float a=1.0) -> Tensor
    dispatch: {CPU: "gpu_kernels:mul", CUDA: kernels::mul}
    structured: true
    dtypes: [float32, float64]
    tensors:
      x, y, result: T[...]
    batchable: [...]
    autocast: {policy: fp32, output: x}
    derivatives:
      x: mul(grad, y, a)
      y: mul(grad, x, a)
    tangents:
      result: mul(x_t, y, a) + mul(x, y_t, a)

  - func: scale_(Tensor! x, float a) -> ()
    dispatch: {CUDA: kernels::scale_}
    dtypes: [float32, float64]
    tensors:
      x: T[*B]

  - func: sevens(SymInt[] size, *, Device? device=None) -> Tensor
    dispatch: {CUDA: kernels::sevens}
    structured: true
    nondeterministic: [CUDA]
    tensors:
      result: float32[*size]

  - func: huge(Tensor x) -> Tensor
    dispatch: {CUDA: kernels::huge}
    tensors:
      x: T[N]
      result: T[N]
    require: N == 12345

  # Its formula is one that the fast path leaves to Python, which runs on autograd's GPU thread.
  - func: gemm(Tensor a, Tensor b) -> Tensor
    dispatch: {"CPU, CUDA": "torch:mm"}
    dtypes: [float32, float64, float16, bfloat16]
    tensors:
      a: T[M, K]
      b: T[K, N]
      result: T[M, N]
    autocast: lower_precision
    derivatives:
      a: gemm(grad, b.t())
      b: torch.tensordot(a.t(), grad, 1)
    batchable: [M]
    reference: gpu_kernels:gemm_by_convolution

  - func: noise(Tensor x, Generator? generator=None) -> Tensor
    dispatch: {"CPU, CUDA": "gpu_kernels:noise"}
    tensors:
      x, result: T[N]
