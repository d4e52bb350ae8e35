"""Puts into the key of torch.compile's disk caches what a graph doesn't show.

A graph names an op, but neither its formulas nor the code inside a composite. So `cache_key_tag`
holds one word for each package. It does from the import on, since an op that is called only in
some backward is traced after the caches are asked.
"""

import hashlib
import weakref
from collections.abc import Callable, Iterable
from functools import wraps

import torch.compiler.config

from ..op import Kernel
from ..private.compiler import change_default, current_compilation

_PREFIX = "opgen:"
_OWN_PREFIX = f"{_PREFIX}{__name__.partition('._generated.')[0]}:"
_checksums: set[str] = set()
_watched: list[Callable[[], str]] = []  # each gives a checksum of code that may change
_compilations: "weakref.WeakSet[object]" = weakref.WeakSet()  # whose key is up to date


def add_checksum(checksum: str) -> None:
    _checksums.add(checksum)
    _set_word(_checksums)


def watch(checksum: Callable[[], str]) -> None:
    _watched.append(checksum)


def updating_key(kernel: Kernel) -> Kernel:
    """Wrap a kernel that runs as Dynamo meets an op, which is before the caches are asked."""

    @wraps(kernel)
    def run(*args: object, **kwargs: object) -> object:
        update_key()
        return kernel(*args, **kwargs)

    return run


def update_key() -> None:
    """The ops that a formula calls are met only later, so the code of all ops counts."""
    compilation = current_compilation()
    if compilation is not None and compilation not in _compilations:
        _compilations.add(compilation)
        _set_word([*_checksums, *(checksum() for checksum in _watched)])


def _set_word(checksums: Iterable[str]) -> None:
    word = _OWN_PREFIX + hashlib.sha256(" ".join(sorted(checksums)).encode()).hexdigest()[:16]

    def with_word(tag: str) -> str:
        theirs, *words = tag.split(f" {_PREFIX}")
        others = [_PREFIX + one for one in words if not (_PREFIX + one).startswith(_OWN_PREFIX)]
        return " ".join([theirs, *sorted([*others, word])])

    config = torch.compiler.config
    change_default(config, "cache_key_tag", with_word)
    # A program may set a tag of its own, in any thread, which then hides the default.
    if word not in config.cache_key_tag:
        config.cache_key_tag = with_word(config.cache_key_tag)
