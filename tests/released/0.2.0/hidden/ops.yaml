# Has every kind of op that opgen registers beside the ones that a file names.
namespace: hidden
abi: python

ops:
  # _opgen_<name>, _opgen_old_value
  - func: scale_(Tensor(a!) x, Tensor w) -> Tensor(a!)
    dispatch: {CPU: "hidden.kernels:unused"}
    derivatives:
      x: grad_x * w
      w: grad_x * x

  - func: scale_.both(Tensor(a!) x, Tensor! y, *, float by=2.0) -> (Tensor(a!), Tensor total)
    dispatch: {CPU: "hidden.kernels:unused"}
    tensors:
      x, y: T[N]
      total: T[()]

  # The variants, and _opgen_<name>_into
  - func: shift(Tensor x, float by=1.0) -> Tensor y
    dispatch: {CPU: "hidden.kernels:unused"}
    structured: true
    autogen: [out, inplace]
    tensors:
      x, y: T[...]

  - func: halves.rows(Tensor x) -> (Tensor low, Tensor high)
    dispatch: {CPU: "hidden.kernels:unused"}
    structured: true
    autogen: [out]
    tensors:
      x, low, high: T[N]

  # _opgen_opaque
  - func: normalize(Tensor x) -> (Tensor y, Tensor norm)
    dispatch: {CPU: "hidden.kernels:unused"}
    tensors:
      x, y: T[N]
      norm: T[()]
    derivatives:
      norm: non_differentiable
      x: grad / norm

  # _opgen_script_<name>: for lookalike overloads, a mutated list and a SymBool
  - func: pad.whole(Tensor x, int by) -> Tensor
    dispatch: {CPU: "hidden.kernels:unused"}

  - func: pad.part(Tensor x, float by) -> Tensor
    dispatch: {CPU: "hidden.kernels:unused"}

  - func: clear_all(Tensor(a!)[] xs) -> ()
    dispatch: {CPU: "hidden.kernels:unused"}

  - func: choose(Tensor x, SymBool flag) -> Tensor
    dispatch: {CPU: "hidden.kernels:unused"}

  # A Python keyword, which the schema renames
  - func: decay(Tensor x, *, float lambda=0.5) -> Tensor
    dispatch: {CPU: "hidden.kernels:unused"}
