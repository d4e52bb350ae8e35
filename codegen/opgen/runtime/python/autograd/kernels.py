"""What an op's printed Autograd kernel is written with."""

from typing import Any

from torch import Tensor, is_grad_enabled

from ..op import Op
from ..private.autograd import any_requires_grad, set_grad_enabled
from ..private.dispatch import AFTER_AUTOGRAD, Keys, below_autograd
from ..private.tangents import has_tangent, may_have_tangents
from ..values import tensors_in


def needs_grad(*tensors: Tensor | None) -> bool:
    return is_grad_enabled() and any_requires_grad(*tensors)


def is_differentiated(*tensors: Tensor | None) -> bool:
    """Whether one of them needs a gradient, or has a tangent."""
    if any_requires_grad(*tensors) and is_grad_enabled():
        return True
    return may_have_tangents() and any(map(has_tangent, tensors_in(tensors)))


def without_history(op: Op, keys: Keys, /, *args: object, **kwargs: object) -> Any:
    """Pass on a call that is differentiated, so that the kernels below record nothing."""
    if may_have_tangents():  # as under all of torch.func, whose outer levels need grad mode
        with below_autograd():
            return op.redispatch(keys & AFTER_AUTOGRAD, *args, **kwargs)
    set_grad_enabled(False)
    try:
        return op.redispatch(keys & AFTER_AUTOGRAD, *args, **kwargs)
    finally:
        set_grad_enabled(True)
