"""Keeps names from the YAML clear of a language's own, and of each other."""

from __future__ import annotations

from collections.abc import Callable, Iterable


def spell_all(names: Iterable[str], is_reserved: Callable[[str], bool]) -> dict[str, str]:
    names = list(names)
    taken = set(names)
    spellings = {}
    for name in names:
        spellings[name] = unused(name, taken) if is_reserved(name) else name
        taken.add(spellings[name])
    return spellings


def unused(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    return name
