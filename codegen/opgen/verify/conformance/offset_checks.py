"""Checks for an index that overflows 32 bits.

A small call is stretched, so that its last elements lie past that limit: by a huge stride, or by
rows of zeros in front. Its results must stay as they were. A slight stretch is tried first, to see
that they should.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

import torch

from opgen.model import expr as e
from opgen.model.testing import Range, parts_of
from opgen.runtime.python.values import by_label, map_tensors, replaced, tensors_in
from opgen.verify.bench.memory import peak_bytes
from opgen.verify.conformance.compare import assert_agrees
from opgen.verify.conformance.outcome import Failure, Inconclusive, Lacks, NotApplicable, Skip
from opgen.verify.conformance.rounding import Rounding
from opgen.verify.conformance.rows import Rows
from opgen.verify.conformance.search import as_refusal
from opgen.verify.mismatch import Mismatch
from opgen.verify.sampling.far import far_apart
from opgen.verify.sampling.samples import Samples
from opgen.verify.sampling.subject import Subject, Values, changed, copied
from opgen.verify.sampling.trial import Far, Trial

_SIGNED, _UNSIGNED = 2**31, 2**32
_ROWS = 5  # enough to pass both limits, with a stride that itself fits
_SLIGHT = 4096  # rows
_USUAL_MEMORY = 1e9  # bytes that may be filled on the CPU


@dataclass(frozen=True)
class _Stretch:
    trial: Callable[[int], Trial]  # by the stride, or the number of rows
    slight: int
    huge: int
    text: str
    least_memory: float = 0  # in bytes


def offsets(subject: Subject, samples: Samples) -> str | None:
    if not subject.op.schema.tensor_arguments or subject.op.draws_numbers:
        raise NotApplicable
    plain = samples.small[0]
    sizes = samples.capped(dict.fromkeys(plain.plan.sizes, _ROWS))
    sample = samples.remade(plain, replace(plain.plan, sizes=sizes)) or plain
    sample.announce(subject.log)
    try:
        return _Stretching(subject, samples, sample.values).check()
    except (Lacks, NotApplicable, Skip, Inconclusive):
        raise
    except Exception as error:
        raise Failure(error, sample, subject.log.trial) from None


@dataclass
class _Stretching:
    subject: Subject
    samples: Samples
    values: Values
    needs: list[float] = field(default_factory=list)  # of the stretches that were left out

    def __post_init__(self) -> None:
        self.op, self.is_cpu = self.subject.op, self.samples.device.type == "cpu"
        self.inputs = by_label(self.values, self.values)
        self.small = Rounding(
            self.subject, lambda v: self._results(changed(v, copied)), self.values
        )

    def check(self) -> str | None:
        has_passed, refusal = False, None
        for stretch in (*self._by_strides(), *self._by_rows()):
            try:
                has_passed |= self._try(stretch)
            except Lacks as error:
                refusal = refusal or f"it refuses {stretch.text} ({error})"
        if refusal and self.op.is_existing:
            raise Lacks(refusal)
        lack = self.needs and self._describe_need(min(self.needs))
        if has_passed:
            return refusal or (f"`offsets` left out {lack}" if lack else None)
        raise Skip(f"`offsets` needs {lack}") if lack else NotApplicable(*filter(None, [refusal]))

    def _describe_need(self, size: float) -> str:
        could = self.is_cpu and size <= _physical_memory()
        cure = f": pass --memory {math.ceil(size / 1e9)}" if could else ""
        return f"a call that fills {size / 1e9:.1f} GB{cure}"

    def _try(self, stretch: _Stretch) -> bool:
        need = stretch.least_memory
        if need <= self._budget():
            try:
                self._compare(stretch.trial(stretch.slight), "")
            except (Lacks, Mismatch):  # so it isn't a large offset that would change the results
                return False
            need = max(need, self._extrapolated_peak(stretch))
        if need > self._budget():
            self.needs.append(need)
            return False
        self._compare(stretch.trial(stretch.huge), f"with {stretch.text}, against a small call")
        return True

    def _budget(self) -> float:
        given = self.samples.memory and self.samples.memory * 1e9
        if self.is_cpu:
            return min(given or _USUAL_MEMORY, _physical_memory())
        torch.accelerator.empty_cache()
        return min(given or math.inf, 0.8 * torch.accelerator.get_memory_info()[0])

    def _extrapolated_peak(self, stretch: _Stretch) -> float:
        """Temporary tensors may grow with the stretch."""
        calls = (self._arguments(stretch.trial(n * stretch.slight)) for n in (1, 2))
        device = self.samples.device.type
        once, twice = (peak_bytes(partial(self._results, call), device) for call in calls)
        made = (twice - once) * stretch.huge / stretch.slight
        return made if self.is_cpu else made + stretch.least_memory

    def _arguments(self, trial: Trial) -> Values:
        values = changed(trial.values, copied)
        tensors = by_label(values, values)
        try:
            return replaced(
                values, {n: far_apart(tensors[n], *far) for n, far in trial.far.items()}
            )
        except (OSError, OverflowError) as error:
            raise Skip(
                f"`offsets` can't map some {_mapped(trial, tensors):.0f} GB: {error}"
            ) from None

    def _results(self, values: Values) -> Values:
        mutated = {argument.name: values[argument.name] for argument in self.op.schema.mutated}
        results = self.subject.run_in_place(values) | mutated
        return by_label(results, (n for n in results if n not in self.op.testing.unchecked))

    def _compare(self, trial: Trial, context: str) -> None:
        values = self._arguments(trial)
        self.subject.log.stage(trial)
        with as_refusal(Lacks):
            found = self._results(values)
            found |= {
                n: found[n].narrow(dim, -rows, rows) for n, (dim, rows) in trial.tails.items()
            }
        assert_agrees(changed(found, torch.Tensor.contiguous), self.small, context)

    def _by_strides(self) -> Iterator[_Stretch]:
        arguments = (one for one in self.op.schema.tensor_arguments if one.is_tensor)
        taken = (one for one in arguments if self.op.is_existing or self._keeps_strides(one.name))
        for name in (one.name for one in taken if self.values[one.name] is not None):
            tensor = self.values[name]
            for dim, size in enumerate(tensor.shape):
                if size < 3:
                    continue
                reach = _UNSIGNED if self.is_cpu and size > 3 else _SIGNED
                slight, huge = (64 * (n // 64 + 1) for n in (tensor.numel(), reach // (size - 1)))
                trial = partial(self._with_stride, name, dim)
                need = 0 if self.is_cpu else reach * tensor.itemsize
                yield _Stretch(
                    trial, slight, huge, f"a stride of {huge:,} in dim {dim} of {name}", need
                )

    def _keeps_strides(self, name: str) -> bool:
        entry = self.op.rules.inputs.get(name)
        is_rows = entry is not None and entry.arrangement.is_rows
        return is_rows or not self.op.is_laid_out(self.op.values[name])

    def _with_stride(self, name: str, dim: int, stride: int) -> Trial:
        return Trial(self.values, far={name: Far(dim, self.values[name].shape[dim], stride)})

    def _by_rows(self) -> Iterator[_Stretch]:
        """An indexed table is mostly never touched. Of the other dims, one stands for all."""
        whole = None
        for dim in self.op.rules.dims:
            with suppress(NotApplicable):
                rows, indices = Rows(self.op, dim, self.values), self._indices_into(dim)
                if indices:
                    yield self._with_many(rows, indices)
                elif whole is None and (
                    dim in self.op.batching.independent or not self.op.batching.independent
                ):
                    whole = self._with_many(rows, [])
        yield from filter(None, [whole])

    def _indices_into(self, dim: str) -> list[str]:
        parts = ((n, part) for n, one in self.op.testing.values.items() for part in parts_of(one))
        stop = e.Variable(e.Kind.INT, dim)
        found = (n for n, part in parts if isinstance(part, Range) and part.stop == stop)
        return [name for name in found if tensors_in(self.values[name])]

    def _with_many(self, rows: Rows, indices: list[str]) -> _Stretch:
        expected = self.small.expected
        made = [expected[label] for label in rows.axes_in(expected) if label not in self.inputs]
        given = [self.inputs[label] for label in rows.axes]
        width = max(tensor.numel() for tensor in (*given, *made)) // rows.count
        reach = _UNSIGNED if self.is_cpu and indices and not made and width > 2 else _SIGNED
        count = reach // width + 2 * rows.count
        for tensor in (tensor for name in indices for tensor in tensors_in(self.values[name])):
            if tensor.is_floating_point() or count > torch.iinfo(tensor.dtype).max:
                raise NotApplicable
        if not self.is_cpu:
            filled = [*given, *made]
        else:  # with no index, a kernel reads every row, and may well copy them
            filled = made if indices else max(made, given[:1], key=_bytes)
        trial = partial(self._with_rows, rows, indices)
        need = _bytes(filled) * count / rows.count
        return _Stretch(trial, _SLIGHT, count, f"{rows.dim}={count:,}", need)

    def _with_rows(self, rows: Rows, indices: list[str], count: int) -> Trial:
        def moved(index: torch.Tensor) -> torch.Tensor:
            return index.where(index < 0, index + (count - rows.count))  # a negative one is padding

        values = self.values | {name: map_tensors(moved, self.values[name]) for name in indices}
        far = {label: Far(axis, count) for label, axis in rows.axes.items()}
        tails = {n: (axis, rows.count) for n, axis in rows.axes_in(self.small.expected).items()}
        return Trial(values, far=far, tails=tails)


def _bytes(tensors: list[torch.Tensor]) -> int:
    return sum(tensor.nbytes for tensor in tensors)


def _mapped(trial: Trial, tensors: Values) -> float:
    return sum((_SIGNED + _UNSIGNED) * tensors[label].itemsize for label in trial.far) / 1e9


def _physical_memory() -> float:
    if not hasattr(os, "sysconf"):  # as on Windows
        return math.inf
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
