# Functions of a library that knows nothing of opgen.
namespace: audit
ops:
  - func: rms_norm(Tensor x, Tensor weight, float eps=1e-6) -> Tensor
    existing: theirlib:rms_norm
    tensors: {x: "T[..., D]", weight: "T[D]", result: like(x)}
    reference: theirlib:plain_rms_norm
    batchable: [...]

  - func: sine(Tensor x) -> Tensor
    existing: theirlib:Sine.apply
    tensors: &same {"x, result": "T[N, D]"}
    reference: torch:sin

  - func: wrong_slope(Tensor x) -> Tensor
    existing: theirlib:WrongSlope.apply
    tensors: *same

  - func: wrong_shape(Tensor x) -> Tensor
    existing: theirlib:WrongShape.apply
    tensors: *same

  - func: forward_only(Tensor x) -> Tensor
    existing: theirlib:ForwardOnly.apply
    tensors: *same

  - func: sine_(Tensor(a!) x) -> Tensor(a!)
    existing: torch:sin_
    tensors: &input {x: "T[N, D]"}

  - func: wrong_slope_(Tensor(a!) x) -> Tensor(a!)
    existing: theirlib:WrongSlopeInPlace.apply
    tensors: *input

  - func: raw_(Tensor! x) -> ()
    existing: theirlib:raw_
    tensors: *input

  - func: in_place(Tensor x) -> Tensor
    existing: theirlib:InPlace.apply
    tensors: *same
    reference: torch:neg

  - func: raw(Tensor x) -> Tensor
    existing: theirlib:raw
    tensors: *same

  - func: scaled(Tensor x, Tensor scale) -> Tensor
    existing: theirlib:scaled
    tensors: &pair {"x, scale, result": "T[N, D]"}

  - func: scaled_by_a_constant(Tensor x, Tensor scale) -> Tensor
    existing: theirlib:scaled
    tensors: *pair
    derivatives: {scale: non_differentiable}

  - func: picky(Tensor x) -> Tensor
    existing: theirlib:picky
    tensors: *same

  - func: largest(Tensor x, int dim=-1) -> Tensor
    existing: theirlib:largest(x, width=D, dim=dim)[1]
    axes: {dim: x}
    tensors: {"x, result": "T[N, D]"}

  - func: breaks_its_rule(Tensor x) -> Tensor
    existing: torch:sum
    tensors: *same

  - func: absent(Tensor x) -> Tensor
    existing: theirlib:absent
    tensors: *same

  - func: crash(Tensor x) -> Tensor
    existing: theirlib:crash
    tensors: *same

  - func: hang(Tensor x) -> Tensor
    existing: theirlib:hang
    tensors: *same

  - func: on_a_gpu(Tensor x) -> Tensor
    existing: torch:neg
    dispatch: [CUDA]
    tensors: *same

  - func: product(Tensor a, Tensor b, bool negates=False, int[2] pad=0, str mode="a",
      Tensor? bias=None) -> Tensor
    existing: theirlib:product
    tensors: {a: "T[M, K]", b: "T[K, N]", bias: "T[N]", result: "T[M, N]"}
    flops: 2 * M * N * K
    reference: theirlib:product
    test: {most: {K: 16}}

  - func: prefix(Tensor x, Tensor lengths, int count) -> Tensor
    existing: theirlib:prefix
    tensors: {x: "T[N]", lengths: "int64[2]", result: "T[()]"}
    test: {values: {"lengths, count": range(N)}}

  - func: copies_first(Tensor x) -> Tensor
    existing: theirlib:copies_first
    tensors: *same
