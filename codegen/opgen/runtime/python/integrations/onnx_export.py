"""`onnx`: the function that torch.onnx.export calls in an op's place."""

from collections.abc import Mapping, Sequence
from functools import partial

import torch.onnx
from torch.overrides import TorchFunctionMode

from ..loading.library import Library
from ..op import Kernel, Op, Values
from ..private.autocast import is_any_autocast_enabled
from ..private.dispatch import has_kernel
from ..private.onnx import export_opset, symbolic_operator
from ..shapes import Dynamic
from ..values import map_tensors
from .onnx_missing import refuse
from .rewrites import add_rewrite


def register(library: Library) -> None:
    for op in library.ops.values():
        if op in library.onnx:
            kernel: Kernel = partial(_with_own_results, op, library.onnx[op])
            library.onnx_calls[op.name.partition("::")[2]] = partial(_for_wrapper, op, kernel)
        elif op.mutated:
            kernel = partial(refuse, op)  # the exporter would not look this op up
        else:
            continue
        # An op also gets into the graph through torch.ops, a variant, or an earlier export.
        add_rewrite(library, op, partial(_if_exporting, kernel))


class _CheckingOpset(TorchFunctionMode):
    """The exporter writes a `symbolic` node even in an opset that lacks its operator."""

    def __init__(self, op: Op) -> None:
        super().__init__()
        self.op = op

    def __torch_function__(
        self,
        func: Kernel,
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        kwargs = kwargs or {}
        if operator := symbolic_operator(func, args, kwargs):
            self._check(*operator)
        return func(*args, **kwargs)

    def _check(self, operator: str, version: int) -> None:
        opset = export_opset()
        if opset is not None and opset < version:
            why = f"its {operator} needs opset {version}. Pass `opset_version={version}` or later"
            raise ValueError(f"{self.op.name} can't be exported to ONNX opset {opset}: {why}")


def _with_own_results(op: Op, function: Kernel, /, *args: object, **kwargs: object) -> object:
    """A function may return its input, where the op returns a copy. The exporter drops most."""
    values = op.gather(args, kwargs)
    with _CheckingOpset(op):
        results = op.unpack(function(*values.values()))
    for index, result in enumerate(op.returns):
        if not result.source:
            results[index] = map_tensors(torch.clone, results[index])
    for index, layout in enumerate(op.layouts_for(values)):
        for dim, size in enumerate(layout.shape if layout else ()):
            if isinstance(size, Dynamic) and results[index] is not None:
                results[index] = _with_true_length(results[index], dim)
    return op.pack(results)


def _with_true_length(tensor: torch.Tensor, dim: int) -> torch.Tensor:
    """`symbolic` must be told a length, which later code would trust. This counts the items."""
    is_item = (tensor == tensor) | (tensor != tensor)  # an optimiser would see through `ones_like`
    for other in reversed(range(tensor.dim())):
        is_item = is_item if other == dim else is_item.any(other)
    return tensor.index_select(dim, is_item.nonzero()[:, 0])


def _if_exporting(kernel: Kernel, _values: Values) -> Kernel | None:
    return kernel if torch.onnx.is_in_onnx_export() else None


def _for_wrapper(op: Op, kernel: Kernel, /, *args: object, **kwargs: object) -> object:
    """The exporter applies autocast in a later step, so an op with a policy lasts until then."""
    is_cast = is_any_autocast_enabled() and has_kernel(op.registered_name, "AutocastCPU")
    return (op.overload if is_cast else kernel)(*args, **kwargs)
