"""What is asked of one check, and how it can end."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from opgen.verify.mismatch import Mismatch
from opgen.verify.sampling.sample import Sample
from opgen.verify.sampling.trial import Trial


class Status(Enum):
    """How a check ended, from the least to the most pressing. The table shows the value."""

    NOT_APPLICABLE = "n/a"
    PASSED = "ok"
    WAIVED = "waived"
    LACKS = "lacks"
    SKIPPED = "skip"
    FAILED = "FAIL"


NONE_PASSED = "no check passed: each was skipped, waived or n/a, so nothing was tested"
_LONGEST_ERROR = 400


class Skip(Exception):
    """This machine lacks a device, memory or a package. Nothing else may be skipped."""


class Lacks(Exception):
    """An `existing` function refuses what the check asks of it."""


class Inconclusive(Exception):
    """The check is due, and can't tell right from wrong. That fails, so say what would cure it."""


class NotApplicable(Exception):
    """The YAML doesn't claim what the check tests. A message becomes a note."""


class Failure(Exception):
    """What a check raised on one sample."""

    def __init__(self, error: Exception, sample: Sample, trial: Trial | None) -> None:
        self.error, self.sample, self.trial = error, sample, trial


@dataclass(frozen=True)
class Outcome:
    status: Status
    message: str = ""
    notes: tuple[str, ...] = ()  # on what a check did not see
    flags: tuple[str, ...] = ()  # that narrow a run to what failed
    arguments: str = ""  # of the call that failed
    script: str = ""  # that repeats the failure, if one was asked for and can be written
    is_erratic: bool = False  # whether it failed because two identical calls differ


def message_of(error: Exception) -> str:
    if isinstance(error, Mismatch):
        return " ".join(str(error).split())
    first_paragraph = " ".join(str(error).strip().split("\n\n")[0].split())
    return f"{type(error).__name__}: {first_paragraph[:_LONGEST_ERROR]}".removesuffix(": ")
