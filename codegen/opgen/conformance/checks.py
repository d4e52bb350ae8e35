"""The list of checks, and how one runs over devices and dtypes."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import torch

from opgen.conformance import gradient_checks, kernel_checks, transform_checks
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
    served = [device.type for device in op.devices]
    wanted = [device for device in served if device in (selection.devices or served)]
    devices = [device for device in wanted if _is_available(device)]
    if wanted and not devices:
        return Outcome(Status.SKIPPED, "no GPU" if "cuda" in wanted else f"no {wanted[0]} device")
    allowed = listed_dtypes(op) if op.rules.dtypes else selection.dtypes
    dtypes = [d for d in selection.dtypes if d in allowed] if selection.dtypes else check.dtypes(op)
    outcomes = [Outcome(Status.NOT_APPLICABLE)]
    for device in devices[:1] if check.spans_devices else devices:
        for dtype in dtypes:
            status, message = _attempt(check, Samples(subject, device, dtype, selection.seed))
            outcomes.append(Outcome(status, message, device, dtype))
            if status is Status.FAILED:
                return outcomes[-1]
    return max(outcomes, key=lambda outcome: list(Status).index(outcome.status))


def _is_available(device: str) -> bool:
    module = getattr(torch, torch.device(device).type, None)
    return module is not None and bool(module.is_available())


def _attempt(check: Check, samples: Samples) -> tuple[Status, str]:
    try:
        with torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):
            torch.manual_seed(samples.seed)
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
