"""Kernels that tracing runs, in place of a fake. Their code goes into the key of its caches."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache, partial, wraps
from pathlib import Path
from typing import Any

from . import caches, private
from .description import Op
from .kernels import python_kernel
from .sources import files_of_package, reach_of


def traced(kernel: Any) -> Callable[..., Any]:
    """`kernel` is from `python_kernel`."""
    _add_package(kernel.runner.module_name.partition(".")[0])
    caches.watch(partial(_checksum_of_reach, kernel.runner))

    @wraps(kernel)
    def run(*args: Any, **kwargs: Any) -> Any:
        caches.update_key()
        return kernel(*args, **kwargs)

    return run


def composite_kernel(op: Op, key: str, target: str) -> Callable[..., Any]:
    """It gets its arguments checked and laid out, and autograd and tracing see the ops inside."""
    composite = replace(op, is_structured=False, is_implicit=True, signature=Op.signature)
    return python_kernel(composite, key, target)


def add_files(paths: Iterable[Path]) -> None:
    caches.add_tag(_checksum(paths))


def _checksum(paths: Iterable[Path], texts: Iterable[str] = ()) -> str:
    contents = [path.read_bytes() for path in sorted(paths) if path.is_file()]
    return hashlib.sha256(b"\0".join([*contents, *map(str.encode, texts)])).hexdigest()[:16]


@cache
def _add_package(package: str) -> None:
    add_files(files_of_package(package))


def _checksum_of_reach(runner: Any) -> str:
    try:
        function = runner.function()
    except Exception:  # as on a machine that lacks its device. Then it can't be traced either.
        return ""
    with private.without_dispatch_modes():  # since it may import modules
        reach = reach_of(function)
    return _checksum(reach.files, reach.loaded)
