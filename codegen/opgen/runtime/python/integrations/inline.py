"""`inline`: torch.compile traces into a Python kernel, as it does into a `triton_op`."""

from collections.abc import Mapping

from ..autograd.node import needs_grad
from ..calls.checks import check_arguments
from ..calls.kernels import UserFunction
from ..loading.library import Library
from ..op import Kernel, Op, Values
from ..private.compiler import export_keeps_ops_whole, without_wrap_triton
from ..private.dispatch import has_kernel, key_of_device
from ..private.memory import storage_of
from ..private.modes import count_dispatch_modes
from ..values import by_label
from .rewrites import add_rewrite

# How torch refuses the address of a traced tensor.
_NO_MEMORY = ("invalid python storage", "Cannot access data pointer", ".numpy() is not supported")


def inline(library: Library, op: Op, kernels: Mapping[str, Kernel]) -> None:
    """`kernels` are by dispatch key."""
    to_trace = {key: _with_visible_writes(op, kernel) for key, kernel in kernels.items()}

    def rewrite(values: Values) -> Kernel | None:
        if export_keeps_ops_whole() or _may_overlap(op, values):
            return None
        key = key_of_device(check_arguments(op, *values.values()))
        return to_trace.get(
            key if has_kernel(op.registered_name, key) else "CompositeExplicitAutograd"
        )

    add_rewrite(library, op, rewrite)


def _may_overlap(op: Op, values: Values) -> bool:
    """Such a call stays whole, since only its real tensors show whether a write would be lost."""
    storages = [*map(storage_of, by_label(values, op.mutated).values())]
    return len(set(storages)) < len(storages)


def _with_visible_writes(op: Op, kernel: Kernel) -> Kernel:
    """torch.compile gives a graph's input no history if all writes to it were under no_grad."""

    def run(*args: object, **kwargs: object) -> object:
        returned = kernel(*args, **kwargs)
        values = op.gather(args, kwargs)
        if needs_grad(*by_label(values, values).values()):
            for tensor in by_label(values, op.mutated).values():
                tensor.copy_(tensor.clone())  # one more write, in the caller's grad mode
        return returned

    return run


def launch(function: UserFunction, /, *args: object, **kwargs: object) -> object:
    """Call an inline kernel."""
    if not count_dispatch_modes():
        # Where nothing traces it, `wrap_triton` would only add a millisecond to each launch.
        with without_wrap_triton():
            return function.find()(*args, **kwargs)
    try:
        return function.find()(*args, **kwargs)
    except RuntimeError as error:
        if not any(words in str(error) for words in _NO_MEMORY):
            raise
        raise RuntimeError(
            f"{function.op.name}: an `inline` kernel is traced, so it can't reach a tensor's"
            " memory. Launch a Triton kernel as `torch.library.wrap_triton(kernel)[grid](...)`,"
            " or remove `inline`"
        ) from error
