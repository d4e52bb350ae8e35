ops:
  - func: second(Tensor x) -> Tensor
