"""How one check of one op runs over devices and dtypes, and what its outcome says."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

from opgen.model.devices import DEVICES
from opgen.model.project import Op
from opgen.recording.reader import Recorded
from opgen.runtime.python.values import show
from opgen.verify.conformance import interpreter
from opgen.verify.conformance.checks import CHECKS, REPLAY, Check
from opgen.verify.conformance.outcome import (
    Failure,
    Inconclusive,
    Lacks,
    NotApplicable,
    Outcome,
    Skip,
    Status,
    message_of,
)
from opgen.verify.conformance.own_derivatives import own_derivatives
from opgen.verify.conformance.replay import replay
from opgen.verify.conformance.scripts import script_for
from opgen.verify.mismatch import Mismatch
from opgen.verify.private.precision import without_tf32
from opgen.verify.sampling.devices import obstacle as obstacle_to
from opgen.verify.sampling.devices import seeded
from opgen.verify.sampling.drawing import CannotDraw
from opgen.verify.sampling.drawn import unranged_indices
from opgen.verify.sampling.plan import Oddity
from opgen.verify.sampling.samples import Samples
from opgen.verify.sampling.selection import Selection
from opgen.verify.sampling.subject import Subject


class Checker:
    """Runs the checks of one op, which share their samples."""

    def __init__(
        self,
        subject: Subject,
        selection: Selection,
        saves: bool = False,
        calls: Sequence[Recorded] = (),
    ) -> None:
        self.subject, self.selection, self.saves, self.calls = subject, selection, saves, calls
        self.subject_on = cache(subject.on)
        self.samples = cache(self._samples)
        self.running = subject  # as the check that runs now sees it

    def _samples(self, drawn_for: str, device: str, dtype: str) -> Samples:
        chosen, subject = self.selection, self.subject_on(drawn_for)
        return Samples(subject, device, dtype, chosen.seed, chosen.is_quick, memory=chosen.memory)

    def run(self, name: str) -> Outcome:
        """The first failure, or else the most pressing outcome."""
        if name == REPLAY:
            return replay(self.subject, self.selection, self.calls)
        check, op = CHECKS[name], self.subject.op
        if name in op.testing.waived:
            return Outcome(Status.WAIVED, op.testing.waived[name])
        if check.is_slow and self.selection.is_quick:
            return Outcome(Status.SKIPPED, "--quick")
        is_rival = check.spans_devices and self.subject.listed_kernel("cuda") is not None
        if check.spans_devices and self.subject.kernel and not is_rival:
            return Outcome(Status.NOT_APPLICABLE)
        devices, obstacle = self._devices(check, is_rival)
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
                outcomes.append(self._attempt(check, rounds[-1]))
                if outcomes[-1].status is Status.FAILED:
                    failure = self._unless_unrepeatable(check, rounds[-1], outcomes[-1])
                    return replace(failure, flags=tuple(flags))
        outcome = _most_pressing(outcomes)
        if check.advice and outcome.status is Status.PASSED:
            trials = (self._attempt(Check(check.advice.trial), samples) for samples in rounds)
            if all(trial.status is Status.PASSED for trial in trials):
                return replace(outcome, notes=(*outcome.notes, check.advice.text))
        return outcome

    def _devices(self, check: Check, is_rival: bool) -> tuple[list[str], str]:
        """Those to run on, or what keeps the check from running."""
        selection = self.selection
        leaves_out_cuda = selection.devices and "cuda" not in selection.devices
        if check.device:
            if leaves_out_cuda:
                return [], ""
            return replace(selection, devices=(check.device,)).devices_of(self.subject)
        devices, obstacle = selection.devices_of(self.subject)
        if check.spans_devices and devices and self.subject.op.kernel("CUDA"):
            obstacle = "--device leaves out cuda" if leaves_out_cuda else ""
            if is_rival and not obstacle:
                obstacle = obstacle_to(self.subject, DEVICES["CUDA"])
            devices = ["cpu"]
        return devices, obstacle

    def _unless_unrepeatable(self, check: Check, samples: Samples, failure: Outcome) -> Outcome:
        """Blame the cause, and not the layout or the transform that this check is about."""
        if not check.compares_calls or check.spans_devices or "repeat" in samples.op.testing.waived:
            return failure
        repeat = self._attempt(CHECKS["repeat"], samples)
        if not repeat.is_erratic:
            return failure
        return replace(repeat, message=f"this check can't judge the op, since {repeat.message}")

    def _attempt(self, check: Check, samples: Samples) -> Outcome:
        op = samples.op
        try:
            with (
                seeded(samples.device, samples.seed),
                without_tf32(),
                samples.subject.running(),
                interpreter.skipping_bfloat16(),
                warnings.catch_warnings(action="ignore"),
            ):
                self.running = samples.subject
                if check.takes_gradients:
                    self.running = own_derivatives(samples).subject
                note = check.run(self.running, samples)
        except NotApplicable as reason:
            return Outcome(Status.NOT_APPLICABLE, notes=reason.args)
        except Skip as reason:
            return Outcome(Status.SKIPPED, str(reason))
        except Lacks as reason:
            return Outcome(Status.LACKS, str(reason))
        except CannotDraw as reason:
            return Outcome(Status.FAILED, str(reason))
        except Inconclusive as reason:
            if show(samples.dtype) not in check.dtypes(op):  # only --dtype asked for it
                return Outcome(Status.NOT_APPLICABLE, notes=reason.args)
            cures = [*getattr(reason, "__notes__", []), "or list the check under `test.waive`"]
            return Outcome(Status.FAILED, "; ".join([str(reason), *cures]))
        except Failure as failure:
            return self._failed(check, failure)
        except Exception as error:
            return Outcome(Status.FAILED, message_of(error))
        notes = [note, *samples.notes.values(), *_on_reference(op, samples.device.type)]
        if names := unranged_indices(op):
            notes.append(
                f"{', '.join(names)} held only small numbers: give a range in `test.values`"
            )
        return Outcome(Status.PASSED, notes=tuple(filter(None, notes)))

    def _failed(self, check: Check, failure: Failure) -> Outcome:
        parts = [message_of(failure.error), *_hints(failure)]
        if check.depends_on_values or not isinstance(failure.error, Mismatch):
            parts += index_hints(self.subject.op)
        script = ""
        if self.saves and check.can_be_saved:
            script = script_for(self.running, failure.trial, failure.error)
        return Outcome(
            Status.FAILED,
            "; ".join(parts),
            arguments=str(failure.sample),
            script=script,
            is_erratic=check is CHECKS["repeat"] and isinstance(failure.error, Mismatch),
        )


def _most_pressing(outcomes: list[Outcome]) -> Outcome:
    notes = dict.fromkeys(note for outcome in outcomes for note in outcome.notes)
    if any(one.status in (Status.PASSED, Status.LACKS) for one in outcomes):
        # A skip would hide what the other devices and dtypes showed.
        notes |= {
            f"partly skipped: {o.message}": None for o in outcomes if o.status is Status.SKIPPED
        }
        outcomes = [one for one in outcomes if one.status is not Status.SKIPPED]
    most = max(outcomes, key=lambda outcome: list(Status).index(outcome.status))
    return replace(most, notes=tuple(notes))


def index_hints(op: Op) -> list[str]:
    """Hints to add to a failure that a guessed index may have caused."""
    return [
        f"{name} has no range, so its values were a guess: if they are not valid, give a range in"
        f" `test.values`, as in `{name}: range(N)`, or name `samples`"
        for name in unranged_indices(op)[:1]
    ]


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


def _hints(failure: Failure) -> list[str]:
    hints: list[str] = [*getattr(failure.error, "__notes__", [])]
    plan, names = failure.sample.plan, failure.sample.guesses
    if plan.oddity is Oddity.ARGUMENT:
        names = tuple(plan.given)
    elif hints or isinstance(failure.error, Mismatch) or not names:
        return hints
    return [
        *hints,
        f"if {', '.join(names)} can't be what was drawn, say so in `require` or `test.values`",
    ]
