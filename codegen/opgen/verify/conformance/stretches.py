"""Ways to stretch a small call until its last elements lie past 32 bits, with the same results."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from opgen.model import expr as e
from opgen.model.project import Op
from opgen.model.testing import Between, Choices, Part, Range, expressions_of, parts_of
from opgen.runtime.python.values import by_label, map_tensors, name_of, tensors_in
from opgen.verify.conformance.autodiff import Tensors
from opgen.verify.conformance.outcome import NotApplicable
from opgen.verify.conformance.rows import Rows
from opgen.verify.sampling.trial import Far, Trial, Values

_SIGNED, _UNSIGNED = 2**31, 2**32
_SLIGHT = 4096  # rows


@dataclass(frozen=True)
class Stretch:
    trial: Callable[[int], Trial]  # by the stride, or the number of rows
    slight: int
    huge: int
    text: str
    least_memory: float  # in bytes
    is_of_stride: bool = False


def by_strides(op: Op, values: Values, is_cpu: bool) -> Iterator[Stretch]:
    def with_stride(label: str, dim: int, size: int, stride: int) -> Trial:
        return Trial(values, far={label: Far(dim, size, stride)})

    names = (one.name for one in op.schema.tensor_arguments if _keeps_strides(op, one.name))
    for label, tensor in by_label(values, names).items():
        for dim, size in enumerate(tensor.shape):
            if size > 2:  # or the stride itself would not fit
                reach = _UNSIGNED if is_cpu and size > 3 else _SIGNED
                slight, huge = (64 * (n // 64 + 1) for n in (tensor.numel(), reach // (size - 1)))
                text = f"a stride of {huge:,} in dim {dim} of {label}"
                need = 0 if is_cpu else reach * tensor.itemsize
                yield Stretch(
                    partial(with_stride, label, dim, size),
                    slight,
                    huge,
                    text,
                    need,
                    is_of_stride=True,
                )


def _keeps_strides(op: Op, name: str) -> bool:
    entry = op.rules.inputs.get(name)
    is_rows = entry is not None and entry.arrangement.is_rows
    return op.is_existing or is_rows or not op.is_laid_out(op.values[name])


def by_rows(op: Op, values: Values, results: Tensors, is_cpu: bool) -> Iterator[Stretch]:
    """An indexed table is mostly never touched. Of the other dims, one stands for all."""
    whole, batch = None, op.batching.independent or op.rules.dims
    for dim in (dim for dim in op.rules.dims if dim not in op.testing.most):
        with suppress(NotApplicable):
            rows, indices = Rows(op, dim, values), _indices_into(op, values, dim)
            if not all(_may_be_zero(op, name_of(label)) for label in rows.axes):
                continue
            if indices:
                yield _with_zeros_in_front(values, results, rows, indices, is_cpu)
            elif whole is None and dim in batch:
                whole = _with_zeros_in_front(values, results, rows, [], is_cpu)
    yield from filter(None, [whole])


def _indices_into(op: Op, values: Values, dim: str) -> list[str]:
    stop = e.Variable(e.Kind.INT, dim)
    found = (name for name, span in op.testing.ranges if span.stop == stop)
    return [name for name in found if tensors_in(values[name])]


def _may_be_zero(op: Op, name: str) -> bool:
    """A float outside its interval gives at worst NaN, but a wrong length may crash a kernel."""

    def has_zeros(part: Part) -> bool:
        written = [
            one.value if isinstance(one, e.Constant) else None for one in expressions_of(part)
        ]
        if isinstance(part, Range):
            return not part.arrangement and written[0] == 0
        return isinstance(part, Between) or (isinstance(part, Choices) and 0 in written)

    parts = parts_of(op.testing.values.get(name))
    return not parts or any(map(has_zeros, parts))


def _with_zeros_in_front(
    values: Values, results: Tensors, rows: Rows, indices: list[str], is_cpu: bool
) -> Stretch:
    inputs, result_axes = by_label(values, values), rows.axes_in(results)
    made = [results[label] for label in result_axes if label not in inputs]
    given = [inputs[label] for label in rows.axes]
    width = max(tensor.numel() for tensor in (*given, *made)) // rows.count
    reach = _UNSIGNED if is_cpu and indices and not made and width > 2 else _SIGNED
    huge = reach // width + 2 * rows.count
    for tensor in (tensor for name in indices for tensor in tensors_in(values[name])):
        if tensor.is_floating_point() or huge > torch.iinfo(tensor.dtype).max:
            raise NotApplicable

    def with_rows(count: int) -> Trial:
        def moved(index: Tensor) -> Tensor:
            return index.where(index < 0, index + (count - rows.count))  # a negative one is padding

        return Trial(
            values | {name: map_tensors(moved, values[name]) for name in indices},
            far={label: Far(axis, count) for label, axis in rows.axes.items()},
            tails={label: (axis, rows.count) for label, axis in result_axes.items()},
        )

    if not is_cpu:
        filled = [*given, *made]
    elif indices and sys.platform == "linux":  # where a copy of the table would be stopped
        filled = made
    else:  # a kernel that reads every row may well copy them
        filled = max(made, given[:1], key=_bytes)
    need = _bytes(filled) * huge / rows.count
    return Stretch(with_rows, _SLIGHT, huge, f"{rows.dim}={huge:,}", need)


def _bytes(tensors: list[Tensor]) -> int:
    return sum(tensor.nbytes for tensor in tensors)
