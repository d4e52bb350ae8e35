"""Puts into the key of torch.compile's disk caches what a graph doesn't show.

A graph names an op, but neither its formulas nor the code inside a composite.
"""

from collections.abc import Callable

import torch.compiler.config

from . import private

_tags: list[str] = []
# Each adds the tag of code that is too costly to find before something is compiled.
before_compiling: list[Callable[[], None]] = []


def add_tag(tag: str) -> None:
    if tag not in _tags:
        _tags.append(tag)
        private.change_default(torch.compiler.config, "cache_key_tag", lambda old: f"{old} {tag}")
        _keep_tags()


def update_key() -> None:
    """Called as Dynamo meets an op, which is before the caches are asked.

    The ops that its formulas call are met only later, so the code of all ops counts.
    """
    if private.is_being_compiled():
        for add in before_compiling:
            add()
        _keep_tags()


def _keep_tags() -> None:
    """A program may set a tag of its own, in any thread, which then hides the default."""
    for tag in _tags:
        if tag not in torch.compiler.config.cache_key_tag:
            torch.compiler.config.cache_key_tag += f" {tag}"
