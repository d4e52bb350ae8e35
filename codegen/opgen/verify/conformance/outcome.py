"""What is asked of one check, and how it can end."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from opgen.verify.sampling.sample import Sample


class Status(Enum):
    """How a check ended, from the least to the most pressing. The table shows the value."""

    NOT_APPLICABLE = "n/a"
    PASSED = "ok"
    WAIVED = "waived"
    SKIPPED = "skip"
    FAILED = "FAIL"


NONE_PASSED = "no check passed: each was skipped, waived or n/a, so nothing was tested"


class Skip(Exception):
    """This machine lacks a device or an optional package. Nothing else may be skipped."""


class Inconclusive(Exception):
    """The check is due, and can't tell right from wrong. That fails, so say what would cure it."""


class NotApplicable(Exception):
    """The YAML doesn't claim what the check tests. A message becomes a note."""


class Failure(Exception):
    """What a check raised on one sample."""

    def __init__(self, error: Exception, sample: Sample) -> None:
        self.error, self.sample = error, sample


@dataclass(frozen=True)
class Outcome:
    status: Status
    message: str = ""
    notes: tuple[str, ...] = ()  # on what a check did not see
    flags: tuple[str, ...] = ()  # that narrow a run to what failed
    arguments: str = ""  # of the call that failed
