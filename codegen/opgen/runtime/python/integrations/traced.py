"""Puts code that tracing runs, in place of a fake kernel, into the key of the compiler's caches."""

import hashlib
from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path

from ..calls.kernels import UserFunction
from ..op import Kernel
from ..private.modes import without_dispatch_modes
from . import caches
from .sources import files_of_package, reach_of


def traced(kernel: Kernel, function: UserFunction) -> Kernel:
    """`kernel` is the printed one that calls `function`."""
    _watch(function)
    return caches.updating_key(kernel)


def watch_reference(function: UserFunction) -> None:
    """A compiled backward holds the code of a reference."""
    _watch(function)


def watch_binary(path: Path) -> None:
    caches.add_checksum(_checksum([path]))


def _watch(function: UserFunction) -> None:
    _add_package(function.module_name.partition(".")[0])
    caches.watch(partial(_checksum_of_reach, function))


def _checksum(paths: Iterable[Path], texts: Iterable[str] = ()) -> str:
    contents = [path.read_bytes() for path in sorted(paths) if path.is_file()]
    return hashlib.sha256(b"\0".join([*contents, *map(str.encode, texts)])).hexdigest()[:16]


@cache
def _add_package(package: str) -> None:
    caches.add_checksum(_checksum(files_of_package(package)))


def _checksum_of_reach(function: UserFunction) -> str:
    try:
        found = function.find()
    except Exception:  # as on a machine that lacks its device. Then it can't be traced either.
        return ""
    with without_dispatch_modes():  # since it may import modules
        reach = reach_of(found)
    return _checksum(reach.files, reach.loaded)
