"""What is asked of one check, and how it can end."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from opgen.sampling.sample import Sample


class Status(Enum):
    """From the least to the most pressing. The value is what the table shows."""

    NOT_APPLICABLE = "n/a"
    PASSED = "ok"
    WAIVED = "waived"
    SKIPPED = "skip"
    FAILED = "FAIL"


class Skip(Exception):
    """The check is due, but can't run here."""


class NotApplicable(Exception):
    """The YAML doesn't claim what the check tests."""


class Failure(Exception):
    """What a check raised on one sample."""

    def __init__(self, error: Exception, sample: Sample) -> None:
        self.error, self.sample = error, sample


@dataclass(frozen=True)
class Outcome:
    status: Status
    message: str = ""
    notes: tuple[str, ...] = ()  # on what a check that passed did not see
    flags: tuple[str, ...] = ()  # that narrow a run to what failed
    arguments: str = ""  # of the call that failed
