from torch import Tensor


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return gate * gate.sigmoid() * up


def swiglu_backward(d: Tensor, gate: Tensor, up: Tensor) -> Tensor:
    sigmoid = gate.sigmoid()
    return d * up * sigmoid * (1 + gate * (1 - sigmoid))
