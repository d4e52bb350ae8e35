namespace: zoo
build:
  sources: [legacy/*.cc]
  headers: [legacy/kernels.h]
  cxx_flags: [-DZOO_ANSWER=42]

ops:
  - func: mul(Tensor x, Tensor y, float a=1.0) -> Tensor
    doc: 'Text stays text: """ \N{x} */ {{ 1 + 1 }} ??/ é \'
    dispatch: {CPU: legacy::mul, CUDA: legacy::mul}
    dtypes: [float32, float64]
    tensors: &pair
      x: T[...]
      y: T[...]
      result: T[...]
    autocast: {policy: fp32, output: x}
    derivatives:
      x: mul(grad, y, a)
      y: mul(grad, x, a)
    tangents:
      result: mul(x_t, y, a) + mul(x, y_t, a)

  - func: exp(Tensor x) -> Tensor
    dispatch: {CPU: "torch:exp"}
    dtypes: [float32, float64]
    tensors: &same
      x: T[...]
      result: like(x)
    strided: [x]
    derivatives: {x: grad * result}
    tangents: {result: torch.ops.aten.exp.default(x).mul(x_t)}

  - func: total(Tensor x) -> Tensor
    dispatch: {CPU: "torch:sum"}
    tensors:
      x: T[*B]
      result: T[()]
    derivatives: {x: grad.expand_as(x)}

  - func: arithmetic(Tensor x, int n, Scalar s) -> Tensor
    dispatch: {CPU: "zoo.kernels:arithmetic"}
    tensors:
      x: T[N, D]
      result: T[N]
    derivatives:
      x: grad.unsqueeze(-1) * (n * x ** (n - 1) - s / (3 - x) ** 2 * -1 + torch.where(x > 0, 1.0, 0.0)) / D
    tangents:
      result: (x_t * (n * x.pow(n - 1) + (3 - x).pow(-2) * s + (x > 0).to(x.dtype))).mean(dim=1)

  - func: once(Tensor x) -> Tensor
    dispatch: {CPU: "torch:square"}
    tensors: *same
    derivatives:
      x: _once_backward(grad, x)

  - func: _once_backward(Tensor x, Tensor y) -> Tensor
    dispatch: {CPU: "zoo.kernels:once_backward"}
    tensors: *pair

  - func: partly(Tensor x, Tensor y) -> Tensor
    dispatch: {CPU: "torch:add"}
    tensors: *pair
    derivatives: {x: grad, y: not_implemented}
    tangents: {result: x_t}

  - func: two(Tensor x, Tensor? w=None, Tensor? b=None) -> (Tensor first, Tensor second)
    dispatch: {CPU: kernels::two}
    structured: true
    dtypes: [float32, float64]
    tensors:
      x: T[N, D]
      w, b: T[D]
      first: T[N, D]
      second: zeros(T[N])
    derivatives:
      x: (grad_first * w if w is not None else grad_first) + grad_second.unsqueeze(1)
      w: (grad_first * x).sum(0)
      b: grad_first.sum(0)
    tangents:
      first: (x_t * w + x * w_t if w is not None else x_t) + (b_t if b is not None else 0 * x_t)
      second: x_t.sum(1)
    batchable: [N]

  - func: fused_add_rms_norm(Tensor! x, Tensor! residual, Tensor weight, float eps=1e-6) -> ()
    dispatch: {CPU: kernels::fused_add_rms_norm}
    dtypes: [float32, float64, bfloat16]
    tensors:
      x, residual: T[*B, D]
      weight: T[D]

  - func: add_(Tensor(a!) x, Tensor y) -> Tensor(a!)
    dispatch: {CPU: kernels::add_}
    tensors:
      x: T[...]
      y: T[...]
    require:
      - y.numel() < 100

  - func: add.out(Tensor x, Tensor y, *, Tensor(a!) out) -> Tensor(a!)
    dispatch: {CPU: "zoo.kernels:add_out"}
    tensors:
      x: like(y)
      y, out: T[...]
    require:
      - y.numel() < 100
    autocast: lower_precision

  - func: >-
      attention(Tensor q, Tensor k, Tensor v, Tensor? bias=None, float? scale=None)
      -> (Tensor out, Tensor lse)
    dispatch: {CPU: "zoo.kernels:attention"}
    dtypes: [float32, float64, bfloat16, float16]
    tensors:
      q: T[B, L, D]
      k, v: T[B, S, D]
      bias: T[L, S]
      out: T[B, L, D]
      lse: (float64 if T == float64 else float32)[B, L]
    require: [S > 0, D > 0]
    autocast: {policy: lower_precision, output: q}
    derivatives:
      q, k, v: _attention_backward(grad, q, k, v, bias, scale, lse)
      bias, lse: non_differentiable
    batchable: [B]

  - func: >-
      _attention_backward(Tensor d, Tensor q, Tensor k, Tensor v, Tensor? bias, float? scale,
      Tensor lse) -> (Tensor, Tensor, Tensor)
    dispatch: {CompositeImplicitAutograd: "zoo.kernels:attention_backward"}

  - func: gemm(Tensor a, Tensor b, ScalarType? out_dtype=None) -> Tensor
    dispatch: {CPU: "zoo.kernels:gemm"}
    dtypes: [float32, float64, bfloat16, float16]
    tensors:
      a: T[M, K]
      b: T[K, N]
      result: (T if out_dtype is None else out_dtype)[M, N]
    autocast: lower_precision

  - func: gemm.restored(Tensor a, Tensor b, ScalarType? out_dtype=None) -> Tensor
    dispatch: {CPU: "zoo.kernels:gemm"}
    tensors:
      a, b: T[N, N]
      result: (T if out_dtype is None else out_dtype)[N, N]
    require:
      - N in (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26)
      - N > 0. and 2 ** -N < 1.
    autocast: {policy: fp32, output: a}

  - func: dtypes_seen(Tensor[] xs, Tensor coordinates, Tensor! buffer, Tensor? extra) -> str
    dispatch: {CPU: "zoo.kernels:dtypes_seen", Meta: "zoo.kernels:dtypes_seen"}
    autocast:
      policy: promote
      args: {coordinates: fp32, extra: lower_precision}

  - func: positives(Tensor x) -> Tensor
    dispatch: {CPU: "zoo.kernels:positives"}
    tensors:
      x: T[N]
      result: T[dynamic(N)]

  - func: >-
      shaped(Tensor x, Tensor? table, SymInt size, int[2] step=1, str mode="same", bool flip=False)
      -> (Tensor out, Tensor? extra)
    dispatch: {CPU: kernels::shaped}
    structured: true
    dtypes: [float32, float64]
    tensors:
      x: T[N, H] | T[N, H, 2]
      table: int64[N, (H - size) // step[0] + 1, _]
      out: zeros(T[N, (H - size) // step[0] + 1, max((size - 7) % 4, 1)] if mode == "same" else T[min(N, 2)])
      extra: zeros(int32[*step]) if flip else None
    require:
      - size > 0 and step[0] > 0
      - mode in ("same", "valid")
      - table is None or table.is_contiguous()
      - N == 0 or H >= 2

  - func: lambda(Tensor in, int class=1, *, float lambda=2.0, int new=3, bool on=False) -> Tensor
    dispatch: {CPU: kernels::keywords}
    tensors:
      in: T[int]
      result: T[int]
    require: [lambda > 0]
    derivatives:
      in: grad * (class * lambda * new)

  - func: list(Tensor[] torch) -> Tensor[]
    dispatch: {CPU: "zoo.kernels:doubled"}
    tensors:
      torch: T[_]
      result: like(torch)

  - func: >-
      describe(int[] ints, float[]? floats, bool[2] flags, str? text, Scalar number, complex z,
      Tensor?[] tensors, ScalarType dtype=float, Layout layout=strided, Device? device=None,
      MemoryFormat format=contiguous_format) -> (str, int, float, bool, int[])
    dispatch: {CompositeExplicitAutograd: kernels::describe}

  - func: sevens(SymInt[] size, *, Device? device=None) -> Tensor
    dispatch: {CPU: kernels::sevens}
    structured: true
    tensors:
      result: float32[*size]

  - func: first_row(Tensor(a) x) -> Tensor(a)
    dispatch: {CompositeImplicitAutograd: kernels::first_row}
    tensors:
      x: T[N, D]
    require: [N > 0]

  - func: noise(Tensor x, Generator? generator=None) -> Tensor
    dispatch: {CPU: "zoo.kernels:noise"}
    tensors: *same

  - func: racy(Tensor x) -> Tensor
    dispatch: {CPU: kernels::same}
    nondeterministic: [CPU]
    tensors:
      x: T[N]
      result: T[2]

  - func: racy.python(Tensor x) -> Tensor
    dispatch: {CPU: "zoo.kernels:same"}
    nondeterministic: [CPU]
    tensors:
      x: T[N]
      result: T[2]

  - func: idle(Tensor x) -> Tensor
    dispatch: {CPU: kernels::idle}
    structured: true
    tensors: *same

  - func: wait_for_flag(Tensor flag) -> bool
    dispatch: {CPU: kernels::wait_for_flag}

  - func: absent(Tensor x) -> Tensor
    dispatch: {CPU: "no_such_module:kernel"}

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

  - func: >-
      formulas(Tensor x0, Tensor x1, Tensor x2, Tensor x3, Tensor x4, Tensor x5, Tensor x6, Tensor x7, Tensor x8, Tensor x9, Tensor x10, Tensor x11) -> Tensor
    dispatch: {CPU: "zoo.kernels:first"}
    derivatives:
      x0: torch.threshold_backward(grad, x0, 0)
      x1: x1.gelu_backward(grad, approximate="tanh")
      x2: torch.maximum(x2, 0) * grad
      x3: torch.reshape(grad * x3, 3, 2).T
      x4: grad.float32().to(float64) * x4
      x5: torch.sum(input=grad * x5, dim=0, keepdim=True).expand(2, 3)
      x6: torch.nn.functional.softmax(x6, 1) * grad
      x7: torch.ops.aten.sum.default(x7, [0]) * grad
      x8: torch.special.erf(x8) * torch.max(grad, 1, True)[0]
      x9: torch.flip(grad * x9, 1)
      x10: torch.ops.aten.mul(grad, 2) // 0.3 + 2 ** x10 * grad % 0.7
      x11: torch.nn.functional.leaky_relu(x11, 0.1) * grad
