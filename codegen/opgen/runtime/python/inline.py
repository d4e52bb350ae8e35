"""`inline`: torch.compile traces into a Python kernel, as it does into a `triton_op`."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from . import private, private_extras
from .autograd import needs_grad
from .call import Call
from .description import Op
from .library import Library
from .rewrites import add_rewrite
from .traced import traced
from .values import by_label

Kernel = Callable[..., Any]
# How torch refuses the address of a traced tensor.
_NO_MEMORY = ("invalid python storage", "Cannot access data pointer", ".numpy() is not supported")


def inline(library: Library, op: Op, keys: Sequence[str]) -> None:
    kernels: dict[str, Any] = {key: library.kernels[op.name][key] for key in keys}
    to_trace = {key: _with_visible_writes(op, traced(kernel)) for key, kernel in kernels.items()}
    for runner in (kernel.runner for kernel in kernels.values()):
        runner.find = lambda module, find=runner.find: _launcher(op, find(module))

    def rewrite(values: dict[str, Any]) -> Kernel | None:
        if private_extras.export_keeps_ops_whole() or _may_overlap(op, values):
            return None
        (call := Call(op, values)).check()
        key = private.key_of_device(call.device)
        return to_trace.get(
            key if private.has_kernel(op.name, key) else "CompositeExplicitAutograd"
        )

    add_rewrite(library, op, rewrite)


def _may_overlap(op: Op, values: dict[str, Any]) -> bool:
    """Such a call stays whole, since only its real tensors show whether a write would be lost."""
    storages = [*map(private_extras.storage_of, by_label(values, op.mutated).values())]
    return len(set(storages)) < len(storages)


def _with_visible_writes(op: Op, kernel: Kernel) -> Kernel:
    """torch.compile gives a graph's input no history if all writes to it were under no_grad."""

    def run(*args: Any, **kwargs: Any) -> Any:
        returned = kernel(*args, **kwargs)
        values = op.gather(args, kwargs)
        if needs_grad([*by_label(values, values).values()]):
            for tensor in by_label(values, op.mutated).values():
                tensor.copy_(tensor.clone())  # one more write, in the caller's grad mode
        return returned

    return run


@cache
def _launcher(op: Op, function: Kernel) -> Kernel:
    def launch(*args: Any, **kwargs: Any) -> Any:
        if not private.count_dispatch_modes():
            # Where nothing traces it, `wrap_triton` would only add a millisecond to each launch.
            with private_extras.without_wrap_triton():
                return function(*args, **kwargs)
        try:
            return function(*args, **kwargs)
        except RuntimeError as error:
            if not any(words in str(error) for words in _NO_MEMORY):
                raise
            raise RuntimeError(
                f"{op.name}: an `inline` kernel is traced, so it can't reach a tensor's memory."
                " Launch a Triton kernel as `torch.library.wrap_triton(kernel)[grid](...)`, or"
                " remove `inline`"
            ) from error

    return launch
