namespace: corners
abi: python
types:
  Point: {dims: [2]}

ops:
  - func: miscounts(Tensor[] xs, Tensor[] ys) -> Tensor[]
    dispatch: {CPU: "corner_kernels:first"}
    derivatives:
      xs: grad[1:]
      ys: "[g * y for g, y in zip(grad, ys)]"

  - func: weigh(Tensor[] xs, Tensor w) -> Tensor[]
    dispatch: {CPU: "corner_kernels:weigh"}
    derivatives:
      xs, w: _weigh_backward(grad, xs, w)
    tangents: auto

  - func: _weigh_backward(Tensor[] gs, Tensor[] xs, Tensor w) -> (Tensor[], Tensor)
    dispatch: {CompositeImplicitAutograd: "corner_kernels:weigh_backward"}

  - func: join(Tensor[] xs) -> Tensor
    dispatch: {CPU: "torch:cat"}
    derivatives:
      xs: grad.split([x.size(0) for x in xs])
    tangents:
      result: torch.cat(xs_t)

  - func: exp_into(Tensor x, Tensor(a!)? out=None) -> Tensor(a!)
    dispatch: {CPU: "corner_kernels:exp_into"}
    derivatives:
      x: grad * out_new
      out: torch.zeros_like(out)
    tangents: auto

  - func: consume(Tensor! x) -> Tensor
    dispatch: {CPU: "corner_kernels:consume"}
    derivatives:
      x: 2 * grad * x
      x_new: non_differentiable

  - func: straight(Tensor x) -> Tensor
    <<: &like {tensors: {x: "T[*S]", result: like(x)}}
    dispatch: {CPU: "torch:sign"}
    derivatives:
      x: _identity(grad)
    tangents: auto
    reference: torch:sign
    fallback: true

  - func: _identity(Tensor x) -> Tensor
    <<: *like
    dispatch: {CPU: "torch:clone"}
    derivatives: {x: grad}

  - func: product(Tensor x, Tensor y, Tensor z) -> Tensor
    dispatch: []
    derivatives: {y: not_implemented, z: non_differentiable}
    reference: corner_kernels:product
    fallback: true

  - func: softmax(Tensor x) -> (Tensor y, Tensor lse)
    dispatch: {CPU: "corner_kernels:softmax"}
    tensors: {x: "T[N]", y: "T[N]", lse: "T[()]"}
    derivatives:
      x: (x - lse).exp() * (grad - (grad * y).sum())
      lse: non_differentiable
    reference: corner_kernels:softmax
    fallback: [derivatives]

  - func: square(Tensor x) -> Tensor
    <<: *like
    dispatch: {CUDA: "torch:square"}
    derivatives:
      x: _only_on_gpu(grad, 2 * x)
    reference: torch:square
    fallback: true

  - func: _only_on_gpu(Tensor x, Tensor y) -> Tensor
    dispatch: {CUDA: "torch:mul"}

  - func: unfinished(Tensor x) -> Tensor
    dispatch: {CPU: "torch:square"}
    derivatives:
      x: _unwritten(grad)
    reference: torch:square
    fallback: true

  - func: _unwritten(Tensor x) -> Tensor
    dispatch: {CPU: "corner_kernels:unwritten"}

  - func: lost(Tensor x) -> Tensor
    dispatch: {CPU: "no_such_module:square"}
    reference: torch:square
    fallback: true

  - func: in_cpp(Tensor x) -> Tensor
    <<: *like
    structured: true
    reference: torch:sin
    fallback: true

  - func: step_(Tensor! p, Tensor g) -> ()
    dispatch: []
    reference: corner_kernels:step_
    fallback: true

  - func: fill_(Tensor! out, Tensor x) -> ()
    dispatch: []
    reference: torch:Tensor.copy_
    fallback: true

  - func: second(Tensor unused, Tensor x) -> Tensor
    dispatch: []
    reference: corner_kernels:second
    fallback: true

  - func: noise(Tensor x) -> Tensor
    dispatch: []
    tags: [nondeterministic_seeded]
    reference: torch:rand_like
    fallback: true

  - func: shallow(Tensor x) -> Tensor
    dispatch: {CPU: "torch:square"}
    derivatives:
      x: 2 * _constant(grad, x)
    tangents: auto

  - func: _constant(Tensor g, Tensor x) -> Tensor
    dispatch: {CPU: "torch:mul"}
    derivatives: {g: non_differentiable, x: grad * g}

  # Its gradient has more rows than x, and autograd sums them.
  - func: repeat(Tensor x, SymInt count) -> Tensor
    dispatch: {CPU: "corner_kernels:repeat"}
    tensors: {x: "T[1, N]", result: "T[count, N]"}
    derivatives:
      x: _widen(grad)
    tangents: auto

  - func: _widen(Tensor x) -> Tensor
    <<: *like
    dispatch: {CPU: "corner_kernels:widen"}
    derivatives: {x: grad}

  - func: turn(Tensor z, Tensor angle) -> Tensor
    dispatch: {CPU: "corner_kernels:turn"}
    derivatives:
      z: grad * torch.polar(torch.ones_like(angle), -angle)
      angle: (grad * result.conj()).imag
    tangents: auto

  - func: double.Point(Tensor x) -> Tensor
    dispatch: {CPU: "corner_kernels:double"}
    tensors: {x: "T[..., 2]", result: like(x)}
    types: {"x, result": Point}
    autogen: [out, inplace]
