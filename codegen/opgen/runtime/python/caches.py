"""Puts into the key of torch.compile's disk caches what a graph doesn't show.

A graph names an op, but neither its formulas nor the code inside a composite.
"""

import weakref
from collections.abc import Callable
from typing import Any

import torch.compiler.config

from . import private

_tags: list[str] = []
# The functions that give a checksum of code which may change, each with the last that it gave.
_watched: dict[Callable[[], str], str] = {}
_compilations: "weakref.WeakSet[Any]" = weakref.WeakSet()  # whose key is up to date


def add_tag(tag: str) -> None:
    if tag not in _tags:
        _tags.append(tag)
        private.change_default(torch.compiler.config, "cache_key_tag", lambda old: f"{old} {tag}")
        _keep_tags()


def watch(checksum: Callable[[], str]) -> None:
    _watched[checksum] = ""


def update_key() -> None:
    """Called as Dynamo meets an op, which is before the caches are asked.

    The ops that its formulas call are met only later, so the code of all ops counts.
    """
    compilation = private.current_compilation()
    if compilation is None or compilation in _compilations:
        return
    _compilations.add(compilation)
    for checksum, last in list(_watched.items()):
        _watched[checksum] = checksum()
        if _watched[checksum] != last:  # tags only add up, so even an undone edit needs a new one
            add_tag(f"{len(_tags)}-{_watched[checksum]}")
    _keep_tags()


def _keep_tags() -> None:
    """A program may set a tag of its own, in any thread, which then hides the default."""
    for tag in _tags:
        if tag not in torch.compiler.config.cache_key_tag:
            torch.compiler.config.cache_key_tag += f" {tag}"
