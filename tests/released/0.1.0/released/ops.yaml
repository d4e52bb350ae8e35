# yaml-language-server: $schema=csrc/generated/ops.schema.json
namespace: released

ops:
  - func: scaled_add(Tensor x, Tensor y, float a=1.0) -> Tensor out
    doc: Compute a * x + y.
    dispatch: [CPU]  # add CUDA, and opgen writes a stub for it
    structured: true
    dtypes: [float32, float64]
    tensors:
      x: T[...]
      y: T[...]
      out: T[...]
    autocast: fp32
    derivatives:
      x: a * grad
      y: grad
    tangents:
      out: a * x_t + y_t
