namespace: scale_rows
abi: python

ops:
  - func: scale_rows(Tensor x, Tensor w) -> Tensor out
    doc: Multiply each row of x by w.
    structured: true
    dispatch:
      CPU: scale_rows.kernels:scale_rows
    dtypes: [float32, float64]
    tensors:
      x: T[N, D]
      w: T[D]
      out: T[N, D]
    derivatives:
      x: scale_rows(grad, w)
      w: (grad * x).sum(0)
    tangents:
      out: scale_rows(x_t, w) + scale_rows(x, w_t)
