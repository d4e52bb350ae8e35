"""Puts into the key of torch.compile's disk caches what a graph doesn't show.

A graph names an op, but neither its formulas nor the code inside a composite.
"""

from __future__ import annotations

import hashlib
import importlib.util
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path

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


def add_files(paths: Iterable[Path]) -> None:
    contents = (path.read_bytes() for path in sorted(paths) if path.is_file())
    add_tag(hashlib.sha256(b"\0".join(contents)).hexdigest()[:16])


def add_sources(module: str, function: object = None) -> None:
    """Those of a module's whole package. They are read again for a function that is new."""
    if (package := module.partition(".")[0]) != "torch":
        _add_package(package, function)


@cache
def _add_package(package: str, _function: object) -> None:
    loaded = sys.modules.get(package)
    spec = loaded.__spec__ if loaded else importlib.util.find_spec(package)
    if spec and spec.submodule_search_locations:
        add_files(
            p for folder in spec.submodule_search_locations for p in Path(folder).rglob("*.py")
        )
    elif origin := spec.origin if spec else getattr(loaded, "__file__", None):
        add_files([Path(origin)])
