"""`reuse(t)`: the tensor itself where nobody can see a write to it, and otherwise a copy.

What a tensor's counts of references are when only the backward pass holds it depends on the
versions of torch and Python. So they are measured once, in small graphs made for the purpose.
"""

import gc
import os
from collections.abc import Callable, Collection
from functools import cache

import torch
from torch import Tensor

from ..private.autograd import Context, has_transform, node_class, without_saved_tensor_hooks
from ..private.holders import counts_of, is_last_pass, weak_reference_to_memory
from ..private.memory import has_storage, is_zero_tensor
from ..private.modes import count_dispatch_modes
from ..private.tangents import may_have_tangents
from ..private.transforms import is_legacy_batched
from ..values import tensors_in
from .node import has_large

_Counts = tuple[int, ...]
_Change = Callable[[Tensor], Tensor]


def reused(tensor: Tensor | None, is_free: bool, *others: object) -> Tensor | None:
    """`others` are all else that the formula reads. Under vmap, a copy has their batch too."""
    if tensor is None:
        return None
    read = [other for value in others for other in tensors_in(value)]
    if not has_transform() and not any(map(is_legacy_batched, read)):
        return tensor.detach() if is_free else tensor.clone()
    model = tensor.new_zeros(())
    for other in read:
        model = model + other.new_zeros((), dtype=tensor.dtype, device=tensor.device)
    return model.new_empty(tensor.shape).copy_(tensor)


def is_last_holder(
    ctx: Context, tensor: object, control: object, is_gradient: bool = False
) -> bool:
    """A printed backward calls this with two of its locals, of which `control` is a new object."""
    if torch.compiler.is_compiling() or torch.is_grad_enabled() or may_have_tangents():
        return False
    if count_dispatch_modes() or type(tensor) is not Tensor or not _has_own_memory(tensor):
        return False
    if not is_last_pass(ctx):
        return False
    # Triton's interpreter leaves what it has run on in cycles. Beside its own time, this is quick.
    if os.environ.get("TRITON_INTERPRET") == "1" and has_large(tensor):
        gc.collect()
    return counts_of(tensor, control) in _when_alone()[is_gradient]


def _has_own_memory(tensor: Tensor) -> bool:
    """Whether torch allocated it for this process, and each element has one plain place in it."""
    if tensor.layout != torch.strided or tensor.is_nested or is_legacy_batched(tensor):
        return False
    if not has_storage(tensor) or is_zero_tensor(tensor) or tensor.is_conj() or tensor.is_neg():
        return False
    storage = tensor.untyped_storage()
    # A GPU may still be reading pinned memory.
    if not storage.resizable() or (tensor.is_cpu and (storage.is_shared() or tensor.is_pinned())):
        return False
    outermost_first = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
    return not tensor.is_inference() and tensor.permute(outermost_first).is_contiguous()


@cache
def _when_alone() -> tuple[Collection[_Counts], Collection[_Counts]]:
    """The counts of a saved tensor, and of a gradient, that nothing else holds.

    If this torch gave the same with a holder, there would be none, and `reuse` would always copy.
    """
    held: list[object] = []

    def holding(take: Callable[[Tensor], object]) -> _Change:
        def hold(tensor: Tensor) -> Tensor:
            held.append(take(tensor))
            return tensor

        return hold

    holders = (
        lambda tensor: tensor,
        Tensor.detach,
        Tensor.untyped_storage,
        weak_reference_to_memory,
    )
    alone = [_measure(lambda tensor: tensor, is_view) for is_view in (False, True)]
    shared = [_measure(holding(take), is_view) for take in holders for is_view in (False, True)]
    saved, gradients = ({one for run in alone for one in run[role]} for role in (0, 1))
    if any(saved & {*run[0]} or gradients & {*run[1]} for run in shared):
        return (), ()
    return saved, gradients


def _measure(hold: _Change, is_view: bool) -> tuple[list[_Counts], list[_Counts]]:
    """The counts of a saved input and a saved output, and those of a gradient."""
    saved: list[_Counts] = []
    gradients: list[_Counts] = []

    def new(tensor: Tensor) -> Tensor:
        made = hold(tensor * 2)
        return made.view(1, 2) if is_view else made

    def as_is_last_holder_does(tensor: Tensor, control: object) -> _Counts:
        return counts_of(tensor, control)

    def forward(ctx: Context, x: Tensor) -> Tensor:
        result = hold(x * 2)
        ctx.save_for_backward(x, result)
        return result

    def backward(ctx: Context, grad: Tensor) -> None:
        x, result = ctx.saved_tensors
        control = object()
        saved.extend([as_is_last_holder_does(x, control), as_is_last_holder_does(result, control)])
        gradients.append(as_is_last_holder_does(grad, control))

    probe = node_class("probe", forward, backward)
    after = node_class("after", lambda _ctx, x: x.sum(), lambda _ctx, grad: new(grad.expand(1, 2)))
    with torch.inference_mode(False), torch.enable_grad(), without_saved_tensor_hooks():
        leaf = torch.ones(1, 2, device="cpu", requires_grad=True)
        loss = after.apply(probe.apply(new(leaf)))
        loss.backward()
    return saved, gradients
