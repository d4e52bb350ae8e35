"""One difference between two versions of a project, and the report of them all."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Change:
    text: str
    is_breaking: bool

    def of(self, subject: str) -> Change:
        return Change(f"{subject}: {self.text}", self.is_breaking)


def breaking(text: str) -> Change:
    return Change(text, is_breaking=True)


def to_judge(text: str) -> Change:
    """Whether this breaks a caller depends on what the YAML doesn't say."""
    return Change(text, is_breaking=False)


def report(changes: list[Change], old: str) -> str:
    broken = [f"  {change.text}" for change in changes if change.is_breaking]
    doubtful = [f"  {change.text}" for change in changes if not change.is_breaking]
    lines = [f"Breaking changes since {old}:", *broken]
    if not broken:
        lines = [f"No breaking changes since {old}."]
    if doubtful:
        lines += ["", "Changes for you to judge:", *doubtful]
    return "\n".join(lines)
