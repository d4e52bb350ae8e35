"""`inline`: torch.compile traces into a Python kernel, as it does into a `triton_op`."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from . import private, private_extras
from .call import Call
from .description import Op
from .library import Library
from .rewrites import add_rewrite
from .traced import traced

Kernel = Callable[..., Any]


def inline(library: Library, op: Op, keys: Sequence[str]) -> None:
    kernels: dict[str, Any] = {key: library.kernels[op.name][key] for key in keys}
    to_trace = {key: traced(kernel) for key, kernel in kernels.items()}
    for runner in (kernel.runner for kernel in kernels.values()):
        runner.find = lambda module, find=runner.find: _launcher(find(module))

    def rewrite(values: dict[str, Any]) -> Kernel | None:
        if private_extras.export_keeps_ops_whole():
            return None
        (call := Call(op, values)).check()
        key = private.key_of_device(call.device)
        return to_trace.get(
            key if private.has_kernel(op.name, key) else "CompositeExplicitAutograd"
        )

    add_rewrite(library, op, rewrite)


@cache
def _launcher(function: Kernel) -> Kernel:
    """Where nothing traces it, `wrap_triton` would only add a millisecond to each launch."""

    def launch(*args: Any, **kwargs: Any) -> Any:
        if private.count_dispatch_modes():
            return function(*args, **kwargs)
        with private_extras.without_wrap_triton():
            return function(*args, **kwargs)

    return launch
