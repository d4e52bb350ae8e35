"""Kernels that tracing runs, in place of a fake. Their code goes into the key of its caches."""

import hashlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache, wraps
from pathlib import Path
from typing import Any

from . import caches
from .description import Op
from .kernels import python_kernel
from .sources import files_of_package, files_reached


def traced(kernel: Any) -> Callable[..., Any]:
    """`kernel` is from `python_kernel`."""
    package = kernel.runner.module_name.partition(".")[0]
    _add_package(package)

    def add_what_it_reaches() -> None:
        with suppress(ImportError):  # then it can't be traced either
            _add_function(package, kernel.runner.function())

    @wraps(kernel)
    def run(*args: Any, **kwargs: Any) -> Any:
        caches.update_key()
        return kernel(*args, **kwargs)

    caches.before_compiling.append(add_what_it_reaches)
    return run


def composite_kernel(op: Op, key: str, target: str) -> Callable[..., Any]:
    """It gets its arguments checked and laid out, and autograd and tracing see the ops inside."""
    composite = replace(op, is_structured=False, is_implicit=True, signature=Op.signature)
    return python_kernel(composite, key, target)


def add_files(paths: Iterable[Path]) -> None:
    contents = (path.read_bytes() for path in sorted(paths) if path.is_file())
    caches.add_tag(hashlib.sha256(b"\0".join(contents)).hexdigest()[:16])


@cache
def _add_package(package: str) -> None:
    add_files(files_of_package(package))


@cache
def _add_function(package: str, function: object) -> None:
    """The files are read again for a function that is new, as after a reload."""
    add_files({*files_of_package(package), *files_reached(function)})
