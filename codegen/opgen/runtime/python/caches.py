"""Puts into the key of torch.compile's disk caches what a graph doesn't show.

A graph names an op, but neither its formulas nor the code inside a composite.
"""

import torch.compiler.config

from . import private

_tags: list[str] = []


def add_tag(tag: str) -> None:
    if tag not in _tags:
        _tags.append(tag)
        private.change_default(torch.compiler.config, "cache_key_tag", lambda old: f"{old} {tag}")
        keep_tags()


def keep_tags() -> None:
    """A program may set a tag of its own, in any thread, which then hides the default."""
    for tag in _tags:
        if tag not in torch.compiler.config.cache_key_tag:
            torch.compiler.config.cache_key_tag += f" {tag}"
