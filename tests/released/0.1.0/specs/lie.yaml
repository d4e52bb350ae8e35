# yaml-language-server: $schema=csrc/generated/ops.schema.json
namespace: lie
kernel_api: aten

types:
  SO3:
    doc: A rotation, as a unit quaternion (x, y, z, w).
    dims: [4]
  so3:
    doc: A rotation vector, which is the axis times the angle in radians.
    dims: [3]

ops:
  - func: exp(Tensor x) -> Tensor
    doc: The rotation of a rotation vector.
    <<: &on_cpu
      dispatch: [CPU]
      structured: true
      dtypes: [float32, float64]
      autocast: fp32
    types: {x: so3, result: SO3}
    method: exp
    tensors:
      x: T[..., 3]
      result: T[..., 4]
    derivatives:
      x: (grad.unsqueeze(-1) * _exp_jacobian(x)).sum(-2)
    tangents:
      result: (_exp_jacobian(x) * x_t.unsqueeze(-2)).sum(-1)

  - func: log(Tensor q) -> Tensor
    doc: The rotation vector of a rotation, with an angle of at most pi.
    <<: *on_cpu
    types: {q: SO3, result: so3}
    method: log
    tensors:
      q: T[..., 4]
      result: T[..., 3]
    derivatives:
      q: (grad.unsqueeze(-1) * _log_jacobian(q)).sum(-2)
    tangents:
      result: (_log_jacobian(q) * q_t.unsqueeze(-2)).sum(-1)

  - func: inverse(Tensor q) -> Tensor
    doc: The rotation that undoes `q`.
    <<: *on_cpu
    types: {"q, result": SO3}
    method: inverse
    tensors:
      q, result: T[..., 4]
    derivatives:
      q: inverse(grad)
    tangents:
      result: inverse(q_t)

  - func: compose(Tensor a, Tensor b) -> Tensor
    doc: The rotation `b`, then `a`.
    <<: *on_cpu
    types: {"a, b, result": SO3}
    method: [compose, __matmul__]
    tensors:
      a, b, result: T[..., 4]
    derivatives:
      a: compose(grad, inverse(b))
      b: compose(inverse(a), grad)
    tangents:
      result: compose(a_t, b) + compose(a, b_t)

  - func: act(Tensor q, Tensor points) -> Tensor
    doc: Rotate points.
    <<: *on_cpu
    types: {q: SO3}
    method: act
    tensors:
      q: T[..., 4]
      points, result: T[..., 3]
    derivatives:
      q: (grad.unsqueeze(-1) * _act_jacobian(q, points)).sum(-2)
      points: act(inverse(q), grad)
    tangents:
      result: (_act_jacobian(q, points) * q_t.unsqueeze(-2)).sum(-1) + act(q, points_t)

  # In plain torch, so that autograd takes every higher derivative from them.
  - func: _exp_jacobian(Tensor x) -> Tensor
    dispatch: {CompositeImplicitAutograd: "lie._jacobians:exp"}
    tensors:
      x: T[..., 3]

  - func: _log_jacobian(Tensor q) -> Tensor
    dispatch: {CompositeImplicitAutograd: "lie._jacobians:log"}
    tensors:
      q: T[..., 4]

  - func: _act_jacobian(Tensor q, Tensor points) -> Tensor
    dispatch: {CompositeImplicitAutograd: "lie._jacobians:act"}
    tensors:
      q: T[..., 4]
      points: T[..., 3]
