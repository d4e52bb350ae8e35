"""An `existing` function as a subject. Its rules are printed and run in memory."""

from __future__ import annotations

import pkgutil
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from opgen.emit.python import existing
from opgen.model.project import Op, Project
from opgen.runtime.python.shapes import Dynamic, Layout
from opgen.runtime.python.values import LISTS, show, show_tensor
from opgen.verify.mismatch import Expectation, Mismatch
from opgen.verify.sampling.subject import Subject, Values, changed, copied, extend_import_path


def existing_subject(project: Project, op: Op, root: Path) -> Subject:
    extend_import_path(project, root)
    if (here := str(Path.cwd())) not in sys.path:  # where `opgen import` found it
        sys.path.append(here)
    printed, names = existing.module(project, op), {"__name__": "opgen_existing"}
    exec(compile(printed.text, f"<{project.qualified_name(op)}>", "exec"), names)
    return _Existing(op, root, None, printed=printed, names=names)


@contextmanager
def _without_bytecode() -> Iterator[None]:
    """Importing a module that lies beside the YAML would leave a `__pycache__` there."""
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = before


@dataclass(frozen=True, kw_only=True)
class _Existing(Subject):
    printed: existing.Module
    names: dict[str, Any] = field(repr=False)

    def running(self, is_strict: bool = False) -> AbstractContextManager[None]:
        return _without_bytecode()

    @cached_property
    def description(self) -> Any:
        return self.names[self.printed.description]

    @property
    def public_description(self) -> Any:
        return self.description

    @cached_property
    def wrapper(self) -> Callable[..., Any]:
        target = self.op.kernels[0].target
        try:
            self.names[self.printed.function] = pkgutil.resolve_name(target)
        except (ImportError, AttributeError) as error:
            raise ImportError(f"can't import {target}: {error}") from error
        function: Callable[..., Any] = self.names[self.printed.call]
        return function

    def run(
        self, values: Values, function: Callable[..., Any] | None = None, seed: int = 0
    ) -> Values:
        """Many libraries write over their inputs. That is for `mutation` to say, and only once."""
        return super().run(changed(values, copied), function, seed)

    def run_in_place(self, values: Values, function: Callable[..., Any] | None = None) -> Values:
        """Unless another function is given, the call and its results are held to the rules."""
        layouts = [] if function else self.description.layouts_for(values)
        args, kwargs = self.public_arguments(values)
        returned, returns = (function or self.wrapper)(*args, **kwargs), self.op.schema.returns
        if len(returns) > 1 and not (isinstance(returned, LISTS) and len(returned) == len(returns)):
            raise Mismatch(f"it returned {show(returned)}, not {len(returns)} values")
        results = self.description.unpack(returned)
        check_layouts(self.op, results, layouts)
        pairs = zip(returns, results, strict=True)
        return {result.name: value for result, value in pairs if not result.is_mutated}


def check_layouts(op: Op, results: list[Any], layouts: list[Layout | None]) -> None:
    for result, value, layout in zip(op.schema.returns, results, layouts, strict=False):
        if layout and not _fits(value, layout):
            raise _wrong_result(op, result.name, value, layout)


def _fits(value: object, layout: Layout) -> bool:
    if not isinstance(value, torch.Tensor) or value.dim() != len(layout.shape):
        return False
    return value.dtype == layout.dtype and all(
        wanted.allows(size) if isinstance(wanted, Dynamic) else size == wanted
        for size, wanted in zip(value.shape, layout.shape, strict=True)
    )


def _wrong_result(op: Op, name: str, value: object, layout: Layout) -> Mismatch:
    message = f"it returned {show(value)} for {name}, whose rule is {op.rules.results[name].text}"
    if isinstance(value, LISTS):
        call = f"{op.kernels[0].target}(...)[0]"
        return Mismatch(f"{message}. To pick one item, write `{call}` in `existing`")
    if any(isinstance(size, Dynamic) for size in layout.shape):
        return Mismatch(message)
    here = show_tensor(layout.dtype, layout.shape)
    return Mismatch(f"{message}, here {here}", Expectation(name, layout.on_meta()))
