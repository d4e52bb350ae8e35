"""The list of checks, and how one runs over devices and dtypes."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass

from opgen.conformance import gradient_checks, kernel_checks, transform_checks
from opgen.conformance.devices import obstacle, seeded, without_tf32
from opgen.conformance.outcome import NotApplicable, Outcome, Selection, Skip, Status
from opgen.conformance.samples import Samples, listed_dtypes
from opgen.conformance.subject import Subject
from opgen.model.project import Op


def _widest_dtypes(op: Op) -> list[str]:
    """Finite differences need all the precision that there is."""
    listed = listed_dtypes(op) if op.rules.dtypes else ["float64"]
    pairs = (("float64", "float32"), ("complex128", "complex64"))
    found = [next((name for name in pair if name in listed), "") for pair in pairs]
    return list(filter(None, found)) or listed[:1]


@dataclass(frozen=True)
class Check:
    run: Callable[[Subject, Samples], str | None]  # it may return a note on how it ran
    dtypes: Callable[[Op], list[str]] = listed_dtypes
    spans_devices: bool = False


CHECKS = {
    "runs": Check(kernel_checks.runs),
    "opcheck": Check(transform_checks.opcheck),
    "fake": Check(transform_checks.fake),
    "strided": Check(kernel_checks.strided),
    "empty": Check(kernel_checks.empty),
    "written": Check(kernel_checks.written),
    "mutation": Check(kernel_checks.mutation),
    "autocast": Check(transform_checks.autocast),
    "grad": Check(gradient_checks.backward, _widest_dtypes),
    "tangent": Check(gradient_checks.forward, _widest_dtypes),
    "gradgrad": Check(gradient_checks.second_order, _widest_dtypes),
    "vmap": Check(transform_checks.vmap),
    "compile": Check(transform_checks.compiled),
    "cuda": Check(kernel_checks.cuda, spans_devices=True),
    "reference": Check(kernel_checks.reference),
}


def run_check(subject: Subject, name: str, selection: Selection) -> Outcome:
    """The first failure, or else the most pressing outcome."""
    check, op = CHECKS[name], subject.op
    wanted = [d for d in op.devices if not selection.devices or d.type in selection.devices]
    obstacles = {device.type: obstacle(subject, device) for device in wanted}
    devices = [device for device, reason in obstacles.items() if not reason]
    if wanted and not devices:
        return Outcome(Status.SKIPPED, obstacles.get("cuda") or obstacles[wanted[0].type])
    if check.spans_devices and wanted and op.kernel("CUDA") and "cuda" not in obstacles:
        return Outcome(Status.SKIPPED, "--device leaves out cuda")
    allowed = listed_dtypes(op) if op.rules.dtypes else selection.dtypes
    dtypes = [d for d in selection.dtypes if d in allowed] if selection.dtypes else check.dtypes(op)
    outcomes = [Outcome(Status.NOT_APPLICABLE)]
    for device in devices[:1] if check.spans_devices else devices:
        for dtype in dtypes:
            status, message = _attempt(check, Samples(subject, device, dtype, selection.seed))
            outcomes.append(Outcome(status, message, "" if check.spans_devices else device, dtype))
            if status is Status.FAILED:
                return outcomes[-1]
    return max(outcomes, key=lambda outcome: list(Status).index(outcome.status))


def _attempt(check: Check, samples: Samples) -> tuple[Status, str]:
    try:
        with (
            seeded(samples.device, samples.seed),
            without_tf32(),
            warnings.catch_warnings(action="ignore"),
        ):
            note = check.run(samples.subject, samples)
    except NotApplicable:
        return Status.NOT_APPLICABLE, ""
    except Skip as reason:
        return Status.SKIPPED, str(reason)
    except AssertionError as error:
        return Status.FAILED, " ".join(str(error).split())
    except Exception as error:
        first_paragraph = str(error).strip().split("\n\n")[0]
        return Status.FAILED, f"{type(error).__name__}: {' '.join(first_paragraph.split())}"
    return Status.PASSED, note or ""
