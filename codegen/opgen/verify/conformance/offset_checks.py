"""Checks for an index that overflows 32 bits.

A small call is stretched, and its results must stay as they were. A slight stretch is tried first,
to see that they should.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch

from opgen.runtime.python.calls.kernels import raise_if_out_of_memory
from opgen.runtime.python.private.dispatch import Overload
from opgen.runtime.python.private.modes import DispatchMode
from opgen.runtime.python.values import by_label, replaced
from opgen.verify.conformance.compare import assert_agrees
from opgen.verify.conformance.outcome import Lacks, NotApplicable, Skip
from opgen.verify.conformance.rounding import Rounding
from opgen.verify.conformance.search import as_refusal, check_one
from opgen.verify.conformance.stretches import Stretch, by_rows, by_strides
from opgen.verify.mismatch import Mismatch
from opgen.verify.sampling.far import far_apart
from opgen.verify.sampling.memory import allocations_limited, physical_memory
from opgen.verify.sampling.sample import Sample
from opgen.verify.sampling.samples import Samples
from opgen.verify.sampling.subject import Subject, Values, changed, copied
from opgen.verify.sampling.trial import Trial

_ROWS = 5  # enough to pass 2**32, with a stride that is itself below 2**31
_USUAL_MEMORY = 1e9  # bytes that may be filled on the CPU


class _NoRoom(Skip):
    pass


class _Copies(DispatchMode):
    """Notes the strides of what is copied. A kernel that gets the copy never sees them."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.strides: set[int] = set()

    def __torch_dispatch__(
        self,
        func: Overload,
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        if func.name() in ("aten::clone", "aten::_to_copy"):
            self.strides.update(args[0].stride())
        return func(*args, **(kwargs or {}))


def offsets(subject: Subject, samples: Samples) -> str | None:
    if not subject.op.schema.tensor_arguments or subject.op.draws_numbers:
        raise NotApplicable
    plain = samples.small[0]
    sizes = samples.capped(dict.fromkeys(plain.plan.sizes, _ROWS))
    stretching = _Stretching(
        samples, samples.remade(plain, replace(plain.plan, sizes=sizes)) or plain
    )
    check_one(samples, stretching.sample, stretching.try_all)
    lack = stretching.too_large and stretching.too_large[min(stretching.too_large)]
    if stretching.refusal and subject.op.is_existing:
        raise Lacks(stretching.refusal)
    if stretching.has_passed:
        return stretching.refusal or (f"`offsets` left out {lack}" if lack else None)
    if lack:
        raise Skip(f"`offsets` needs {lack}")
    capped = ", and `test.most` keeps it from adding rows" if subject.op.testing.most else ""
    raise NotApplicable(stretching.refusal or f"`offsets` can't stretch a call that far{capped}")


class _Stretching:
    def __init__(self, samples: Samples, sample: Sample) -> None:
        self.samples, self.sample, self.subject = samples, sample, samples.subject
        self.is_cpu = samples.device.type == "cpu"
        self.has_passed, self.refusal = False, ""
        self.too_large: dict[float, str] = {}  # what was left out, by its size

    def try_all(self, values: Values) -> None:
        op = self.subject.op
        small = Rounding(self.subject, lambda given: self._results(changed(given, copied)), values)
        strides = by_strides(op, values, self.is_cpu)
        for stretch in (*strides, *by_rows(op, values, small.expected, self.is_cpu)):
            need, budget = stretch.least_memory, self._budget()
            try:
                if need <= budget:
                    self._try(stretch, small)
                else:
                    could = self.is_cpu and need <= physical_memory()
                    cure = f": pass --memory {math.ceil(need / 1e9)}" if could else ""
                    self.too_large[need] = f"a call that fills {need / 1e9:.1f} GB{cure}"
            except _NoRoom as error:
                self.too_large[budget] = f"a call that {error}"
            except Lacks as error:
                self.refusal = self.refusal or f"it refuses {stretch.text} ({error})"

    def _budget(self) -> float:
        given = self.samples.memory and self.samples.memory * 1e9
        if self.is_cpu:
            return min(given or _USUAL_MEMORY, physical_memory())
        torch.accelerator.empty_cache()
        return min(given or math.inf, 0.8 * torch.accelerator.get_memory_info()[0])

    def _try(self, stretch: Stretch, small: Rounding) -> None:
        self.subject.log.on_sample(f"{self.sample}; stretched to {stretch.text}")
        try:
            with _Copies() as copies:
                found = self._stretched(stretch.trial(stretch.slight))
            assert_agrees(found, small, "")
        except (Lacks, Mismatch, NotApplicable):
            return  # so it isn't a large offset that would change the results
        try:
            found = self._stretched(stretch.trial(stretch.huge))
        except NotApplicable:
            return
        assert_agrees(found, small, f"with {stretch.text}, against a small call")
        self.has_passed |= stretch.slight not in copies.strides or not stretch.is_of_stride

    def _stretched(self, trial: Trial) -> Values:
        """Of the results, the part that the small call has too."""
        budget, values = self._budget(), changed(trial.values, copied)
        try:
            tensors = by_label(values, values)
            values = replaced(
                values, {n: far_apart(tensors[n], *far) for n, far in trial.far.items()}
            )
        except (OSError, torch.OutOfMemoryError) as error:
            raise _NoRoom(
                f"can't map its inputs, which span up to 2^33 elements ({error})"
            ) from None
        if not self.subject.keeps_rules(values):
            raise NotApplicable
        self.subject.log.stage(trial)
        with as_refusal(Lacks):
            try:
                with (
                    allocations_limited(budget + _USUAL_MEMORY / 10)
                    if self.is_cpu
                    else nullcontext()
                ):
                    found = self._results(values)
            except torch.OutOfMemoryError:
                cure = ": raise --memory" if self.is_cpu else ""
                raise _NoRoom(f"fills more than {budget / 1e9:.1f} GB{cure}") from None
            found |= {
                n: found[n].narrow(dim, -rows, rows) for n, (dim, rows) in trial.tails.items()
            }
        return changed(found, torch.Tensor.contiguous)

    def _results(self, values: Values) -> Values:
        try:
            return self.subject.compared(self.subject.run_as_given(values))
        except (MemoryError, RuntimeError) as error:
            raise_if_out_of_memory(error)
            raise
