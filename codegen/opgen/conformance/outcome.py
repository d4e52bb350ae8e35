"""What is asked of one check, and how it can end."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum


class Status(Enum):
    """From the least to the most pressing. The value is what the table shows."""

    NOT_APPLICABLE = "n/a"
    PASSED = "ok"
    SKIPPED = "skip"
    FAILED = "FAIL"


class Skip(Exception):
    """The check is due, but can't run here."""


class NotApplicable(Exception):
    """The YAML doesn't claim what the check tests."""


@dataclass(frozen=True)
class Outcome:
    status: Status
    message: str = ""
    device: str = ""
    dtype: str = ""


@dataclass(frozen=True)
class Selection:
    """Where one is empty, all are selected."""

    ops: tuple[str, ...] = ()
    checks: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    seed: int = 0
    abi: str | None = None  # that the build must have
