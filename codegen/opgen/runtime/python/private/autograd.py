"""Autograd's nodes, version counters and views."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol

import torch
from torch import Tensor

from .compiler import hidden_from_dynamo
from .lookup import find

_C: Any = torch._C
set_grad_enabled: Callable[[bool], None] = find("_set_grad_enabled")
any_requires_grad: Callable[..., bool] = find("_any_requires_grad")  # of tensors, or None
has_transform: Callable[[], bool] = find("_are_functorch_transforms_active")  # of torch.func


class Context(Protocol):
    """The `ctx` of an autograd.Function."""

    needs_input_grad: tuple[bool, ...]
    saved_tensors: tuple[Tensor, ...]

    def save_for_backward(self, *tensors: object) -> None: ...
    def save_for_forward(self, *tensors: Tensor) -> None: ...
    def set_materialize_grads(self, value: bool) -> None: ...
    def mark_dirty(self, *tensors: Tensor) -> None: ...


def node_class(
    name: str,
    forward: Callable[..., object],
    backward: Callable[..., object],
    jvp: Callable[..., object] | None = None,
) -> type[torch.autograd.Function]:
    """Like an autograd.Function, but for one level of torch.func only."""
    methods = {"forward": forward, "backward": backward, "jvp": jvp}
    members = {key: staticmethod(hidden_from_dynamo(f)) for key, f in methods.items() if f}
    members["_compiled_autograd_key"] = staticmethod(torch.autograd.Function._compiled_autograd_key)
    node: Any = type(name, (torch.autograd.function._SingleLevelFunction,), members)
    node._backward_cls.apply = backward  # which would look that up at each call
    return node  # type: ignore[no-any-return]


def apply_node(node: type[torch.autograd.Function], *inputs: object) -> None:
    if not has_transform():
        node.apply(*inputs)
        return
    with torch._functorch.utils.enable_single_level_autograd_function():
        node.apply(*inputs)


def gradients_wanted(ctx: Context) -> tuple[bool, ...]:
    """`needs_input_grad`, less what this backward pass doesn't lead to."""
    if torch.compiler.is_dynamo_compiling() or not hasattr(ctx, "next_functions"):
        return tuple(ctx.needs_input_grad)  # as under compiled autograd
    nodes = (node for node, _ in ctx.next_functions if node is not None)
    return tuple([is_needed and will_run(next(nodes)) for is_needed in ctx.needs_input_grad])


def will_run(node: torch.autograd.graph.Node) -> bool:
    try:
        return bool(_C._will_engine_execute_node(node))
    except RuntimeError:  # a leaf that autograd.grad asks for, or no engine
        return True


def has_saved_tensor_hooks() -> bool:
    return _C._autograd._top_saved_tensors_default_hooks(True) is not None


@contextmanager
def without_saved_tensor_hooks() -> Iterator[None]:
    with ExitStack() as stack:
        while hooks := _C._autograd._top_saved_tensors_default_hooks(True):
            _C._autograd._pop_saved_tensors_default_hooks()
            stack.callback(_C._autograd._push_saved_tensors_default_hooks, *hooks)
        yield


def version_of(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def set_versions(tensors: tuple[Tensor, ...], versions: tuple[int, ...]) -> None:
    _C._autograd._unsafe_set_version_counter(tensors, versions)


def is_view(tensor: Tensor) -> bool:
    return tensor._is_view()


def fresh_view(view: Tensor) -> Tensor:
    """The same view of the same base, with none of this one's hooks."""
    fresh: Tensor = view._view_func(view._base)  # type: ignore[attr-defined]
    return fresh


def cannot_take_history(tensor: Tensor) -> bool:
    """Whether autograd refuses a write to the tensor."""
    base = tensor._base
    if base is None:
        return tensor.requires_grad and tensor.is_leaf
    is_plain_view = _C._autograd._get_creation_meta(tensor) == _C._autograd.CreationMeta.DEFAULT
    return not is_plain_view or (tensor.requires_grad and base.is_leaf)
