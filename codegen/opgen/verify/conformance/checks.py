"""The list of checks, and how one runs over devices and dtypes."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache

from opgen.model.devices import DEVICES
from opgen.model.project import Op
from opgen.runtime.python.values import show
from opgen.verify.conformance import (
    batch_checks,
    gradient_checks,
    kernel_checks,
    onnx_checks,
    sharding_checks,
    transform_checks,
    value_checks,
    variant_checks,
)
from opgen.verify.conformance.outcome import (
    Failure,
    Inconclusive,
    NotApplicable,
    Outcome,
    Skip,
    Status,
)
from opgen.verify.private.precision import without_tf32
from opgen.verify.sampling.devices import obstacle as obstacle_to
from opgen.verify.sampling.devices import seeded
from opgen.verify.sampling.drawing import CannotDraw
from opgen.verify.sampling.drawn import unranged_indices
from opgen.verify.sampling.samples import Samples, listed_dtypes
from opgen.verify.sampling.selection import Selection
from opgen.verify.sampling.subject import Subject

_LONGEST_ERROR = 400


def _widest_dtypes(op: Op) -> list[str]:
    """Finite differences need all the precision that there is."""
    listed = listed_dtypes(op) if op.rules.dtypes else ["float64"]
    pairs = (("float64", "float32"), ("complex128", "complex64"))
    found = [next((name for name in pair if name in listed), "") for pair in pairs]
    return list(filter(None, found)) or listed[:1]


def _exported_dtypes(op: Op) -> list[str]:
    """ONNX Runtime has few kernels for other floats."""
    return ["float32"] if "float32" in listed_dtypes(op) else listed_dtypes(op)[:1]


@dataclass(frozen=True)
class Advice:
    """A note for an op that passes a trial on every device and in every dtype."""

    trial: Callable[[Subject, Samples], None]
    text: str


@dataclass(frozen=True)
class Check:
    run: Callable[[Subject, Samples], str | None]  # it may return a note on how it ran
    dtypes: Callable[[Op], list[str]] = listed_dtypes
    spans_devices: bool = False
    depends_on_values: bool = True  # so that an invalid index could be what fails it
    advice: Advice | None = None


CHECKS = {
    "runs": Check(kernel_checks.runs),
    "opcheck": Check(transform_checks.opcheck),
    "fake": Check(transform_checks.fake, depends_on_values=False),
    "strided": Check(kernel_checks.strided),
    "empty": Check(kernel_checks.empty),
    "written": Check(kernel_checks.written),
    "mutation": Check(kernel_checks.mutation, depends_on_values=False),
    "autocast": Check(transform_checks.autocast),
    "grad": Check(gradient_checks.backward, _widest_dtypes),
    "tangent": Check(gradient_checks.forward, _widest_dtypes),
    "gradgrad": Check(gradient_checks.second_order, _widest_dtypes),
    "vmap": Check(
        transform_checks.vmap, advice=Advice(batch_checks.unclaimed, batch_checks.ADVICE)
    ),
    "compile": Check(transform_checks.compiled),
    "autogen": Check(variant_checks.autogen),
    "sharding": Check(sharding_checks.sharding),
    "onnx": Check(onnx_checks.onnx, _exported_dtypes),
    "cuda": Check(value_checks.cuda, spans_devices=True),
    "reference": Check(value_checks.reference),
}


class Checker:
    """Runs the checks of one op, which share their samples."""

    def __init__(self, subject: Subject, selection: Selection) -> None:
        self.subject, self.selection = subject, selection
        self.subject_on = cache(subject.on)
        self.samples = cache(self._samples)

    def _samples(self, drawn_for: str, device: str, dtype: str) -> Samples:
        return Samples(self.subject_on(drawn_for), device, dtype, self.selection.seed)

    def run(self, name: str) -> Outcome:
        """The first failure, or else the most pressing outcome."""
        check, op = CHECKS[name], self.subject.op
        if name in op.testing.waived:
            return Outcome(Status.WAIVED, op.testing.waived[name])
        devices, obstacle = self.selection.devices_of(self.subject)
        is_rival = check.spans_devices and self.subject.listed_kernel("cuda") is not None
        if check.spans_devices and self.subject.kernel and not is_rival:
            return Outcome(Status.NOT_APPLICABLE)
        if check.spans_devices and devices and op.kernel("CUDA"):
            leaves_out = self.selection.devices and "cuda" not in self.selection.devices
            obstacle = "--device leaves out cuda" if leaves_out else ""
            if is_rival and not obstacle:
                obstacle = obstacle_to(self.subject, DEVICES["CUDA"])
            devices = ["cpu"]
        if obstacle:
            return Outcome(Status.SKIPPED, obstacle)
        outcomes, rounds = [Outcome(Status.NOT_APPLICABLE)], []
        for device in devices:
            flags = [] if check.spans_devices else ["--device", device]
            drawn_for = "cuda" if is_rival else device
            narrow = self.subject_on(drawn_for).op
            for dtype in self.selection.dtypes_of(narrow, check.dtypes(narrow)):
                flags += ["--dtype", dtype]  # the earlier ones too, in case the kernel keeps state
                rounds.append(self.samples(drawn_for, device, dtype))
                outcomes.append(_attempt(check, rounds[-1]))
                if outcomes[-1].status is Status.FAILED:
                    return replace(outcomes[-1], flags=tuple(flags))
        notes = dict.fromkeys(note for outcome in outcomes for note in outcome.notes)
        most_pressing = max(outcomes, key=lambda outcome: list(Status).index(outcome.status))
        if check.advice and most_pressing.status is Status.PASSED:
            trials = (_attempt(Check(check.advice.trial), samples) for samples in rounds)
            if all(trial.status is Status.PASSED for trial in trials):
                notes[check.advice.text] = None
        return replace(most_pressing, notes=tuple(notes))


def index_hints(op: Op) -> list[str]:
    """Hints to add to a failure that a guessed index may have caused."""
    return [
        f"{name} has no range, so its values were a guess: if they are not valid, give a range in"
        f" `test.values`, as in `{name}: range(N)`, or name `samples`"
        for name in unranged_indices(op)[:1]
    ]


def _attempt(check: Check, samples: Samples) -> Outcome:
    try:
        with (
            seeded(samples.device, samples.seed),
            without_tf32(),
            samples.subject.choosing(),
            warnings.catch_warnings(action="ignore"),
        ):
            note = check.run(samples.subject, samples)
    except NotApplicable as reason:
        return Outcome(Status.NOT_APPLICABLE, notes=reason.args)
    except Skip as reason:
        return Outcome(Status.SKIPPED, str(reason))
    except CannotDraw as reason:
        return Outcome(Status.FAILED, str(reason))
    except Inconclusive as reason:
        if show(samples.dtype) not in check.dtypes(samples.op):  # only --dtype asked for it
            return Outcome(Status.NOT_APPLICABLE, notes=reason.args)
        cures = [*getattr(reason, "__notes__", []), "or list the check under `test.waive`"]
        return Outcome(Status.FAILED, "; ".join([str(reason), *cures]))
    except Failure as failure:
        parts = [_message(failure.error), *_hints(failure)]
        if check.depends_on_values or not isinstance(failure.error, AssertionError):
            parts += index_hints(samples.op)
        return Outcome(Status.FAILED, "; ".join(parts), arguments=str(failure.sample))
    except Exception as error:
        return Outcome(Status.FAILED, _message(error))
    notes = [note, *samples.notes.values(), *_on_reference(samples.op, samples.device.type)]
    if names := unranged_indices(samples.op):
        notes.append(f"{', '.join(names)} held only small numbers: give a range in `test.values`")
    return Outcome(Status.PASSED, notes=tuple(filter(None, notes)))


def _on_reference(op: Op, device: str) -> Iterator[str]:
    if op.runs_on_reference(device):
        yield f"on {device}, the reference runs"
    for what, names in (
        ("gradient", op.autograd.by_reference),
        ("tangent", op.autograd.tangents_by_reference),
    ):
        if names:
            which = "every input" if names == op.autograd.inputs else ", ".join(names)
            yield f"the reference gives the {what} for {which}"


def _message(error: Exception) -> str:
    if isinstance(error, AssertionError):
        return " ".join(str(error).split())
    first_paragraph = str(error).strip().split("\n\n")[0]
    return f"{type(error).__name__}: {' '.join(first_paragraph.split())[:_LONGEST_ERROR]}"


def _hints(failure: Failure) -> list[str]:
    hints: list[str] = getattr(failure.error, "__notes__", [])
    if hints or isinstance(failure.error, AssertionError) or not failure.sample.guesses:
        return hints
    names = ", ".join(failure.sample.guesses)
    return [f"if {names} can't be what was drawn, say so in `require` or `test.values`"]
