# What only `kernel_api: aten` can take.
namespace: aten_zoo
build:
  headers: [csrc/kernels.h]

ops:
  - func: >-
      describe(Scalar number, complex z, Tensor?[] tensors, int[]? ints=None,
      Generator? generator=None) -> str
    dispatch: {CompositeExplicitAutograd: kernels::describe}

  - func: first_row(Tensor(a) x) -> Tensor(a)
    dispatch: {CompositeImplicitAutograd: kernels::first_row}
    tensors:
      x: T[N, D]
    require: [N > 0]

  - func: huge(Tensor x) -> Tensor
    dispatch: {CPU: kernels::huge}

  - func: parity(Tensor x, Scalar s) -> Tensor
    dispatch: {CPU: kernels::parity}
    require: [s != 9007199254740993]
    derivatives:
      x: grad * ((s + 1) % 2)

  - func: typed(Tensor x, int[2] size) -> str
    dispatch:
      CPU: kernels::typed<T, 3>(size, x.shape, None, None)
    dtypes: [float16, bfloat16]
    tensors:
      x: T[...]

  - func: nested(Tensor x) -> (int[][], float[][], bool[])
    dispatch: {CPU: kernels::nested}
