"""Kernels that tracing runs, in place of a fake. Their code goes into the key of its caches."""

import hashlib
import importlib.util
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache, wraps
from pathlib import Path
from typing import Any

import torch

from .caches import add_tag, keep_tags
from .description import Op
from .kernels import python_kernel


def traced(kernel: Any) -> Callable[..., Any]:
    """`kernel` is from `python_kernel`."""
    _add_sources(kernel.runner.module_name)

    @wraps(kernel)
    def run(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            _add_sources(kernel.runner.module_name, kernel.runner.function())
            keep_tags()
        return kernel(*args, **kwargs)

    return run


def composite_kernel(op: Op, key: str, target: str) -> Callable[..., Any]:
    """It gets its arguments checked and laid out, and autograd and tracing see the ops inside."""
    composite = replace(op, is_structured=False, is_implicit=True, signature=Op.signature)
    return python_kernel(composite, key, target)


def add_files(paths: Iterable[Path]) -> None:
    contents = (path.read_bytes() for path in sorted(paths) if path.is_file())
    add_tag(hashlib.sha256(b"\0".join(contents)).hexdigest()[:16])


def _add_sources(module: str, function: object = None) -> None:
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
