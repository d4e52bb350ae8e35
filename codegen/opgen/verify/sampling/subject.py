"""A built op beside its model, with the ways in which checks call it."""

from __future__ import annotations

import importlib
import pkgutil
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from opgen.build.manifest import BuildError, read_manifest
from opgen.emit.python.signatures import function_name
from opgen.lowering.steps import CallSteps, lower
from opgen.model.expr import mentions
from opgen.model.layout import BINARY
from opgen.model.project import Op, Project
from opgen.model.rules import expressions
from opgen.project.steps import check_is_own_output
from opgen.runtime.python.values import map_tensors, tensors_in

Values = dict[str, Any]  # by the name of an argument or a result


def import_package(project: Project, root: Path) -> Any:
    """The package's `_generated` module: the one built in place, or else an installed one."""
    check_is_own_output(root, project)
    manifest = read_manifest(root, project.generated_dir)
    needs_no_binary = manifest is not None and not manifest.sources
    is_built_here = needs_no_binary or any((root / project.package_dir).glob(f"{BINARY}.*"))
    if (folder := str(root / project.python_dir)) not in sys.path:
        sys.path.insert(0 if is_built_here else len(sys.path), folder)
    if str(root) not in sys.path:
        sys.path.append(str(root))  # for `reference` and `samples` outside the package
    try:
        generated = importlib.import_module(f"{project.package}._generated")
    except ModuleNotFoundError as error:
        raise BuildError(f"{error}. Run `opgen build` first.") from None
    except ImportError as error:
        raise BuildError(str(error)) from None
    if generated._ops.library.origin.spec_digest != project.digest:
        raise BuildError(f"{generated.__file__} is from another ops.yaml. Run `opgen build`.")
    return generated


def set_seed(seed: int) -> None:
    # With no accelerator, `manual_seed` spends milliseconds on noting the seed for one.
    (torch if torch.accelerator.is_available() else torch.default_generator).manual_seed(seed)


@dataclass(frozen=True)
class Subject:
    op: Op
    root: Path
    generated: Any
    announce: Callable[[object], None] = lambda _: None  # what is about to run, in case it crashes

    @cached_property
    def named_in_inputs(self) -> set[str]:
        rules = (entry.rule for entry in self.op.rules.inputs.values())
        return {node.name for rule in rules for x in expressions(rule) for node in mentions(x)}

    @cached_property
    def named_in_conditions(self) -> set[str]:
        return {node.name for one in self.op.rules.require for node in mentions(one.expr)}

    def imported_reference(self) -> Callable[..., Any]:
        function: Callable[..., Any] = pkgutil.resolve_name(str(self.op.reference))
        return function

    @property
    def reference(self) -> Callable[..., Any] | None:
        """The reference is imported at its call, so that a wrong name fails only its checks."""
        return (lambda *a, **k: self.imported_reference()(*a, **k)) if self.op.reference else None

    @cached_property
    def steps(self) -> CallSteps:
        return lower(self.op)

    @property
    def library(self) -> Any:
        """The package's own `Library`, whose class is from its copy of the runtime."""
        return self.generated._ops.library

    @cached_property
    def description(self) -> Any:
        return self.library.ops[self.op.schema.full_name]

    @cached_property
    def wrapper(self) -> Callable[..., Any]:
        name = f"_untyped_{self.op.schema.flat_name}" if self.op.typing.types else ""
        function: Callable[..., Any] = getattr(self.generated, name or function_name(self.op))
        return function

    def accepts(self, values: Values) -> bool:
        """Whether the rules and conditions hold, also once the inputs are broadcast."""
        try:
            self.description.check(*self.description.in_order(values))
        except (RuntimeError, IndexError):
            return False
        return True

    def is_dynamic_for(self, values: Values) -> bool:
        """Whether the rules give a result of this call a data-dependent length."""
        if not self.op.rules.is_dynamic:
            return False
        layouts = filter(None, self.description.layouts(*self.description.in_order(values)))
        return not all(isinstance(size, int) for layout in layouts for size in layout.shape)

    def run(
        self, values: Values, function: Callable[..., Any] | None = None, seed: int = 0
    ) -> Values:
        """Call on copies of what is mutated, and return those with the results."""
        mutated = {a.name: map_tensors(copied, values[a.name]) for a in self.op.schema.mutated}
        if self.op.is_random:
            set_seed(seed)
            for value in values.values():
                if isinstance(value, torch.Generator):
                    value.manual_seed(seed + 1)  # a kernel that ignores it must differ
        return self.run_in_place(values | mutated, function) | mutated

    def run_in_place(self, values: Values, function: Callable[..., Any] | None = None) -> Values:
        args, kwargs = self.description.split(values)
        returned = self.description.unpack((function or self.wrapper)(*args, **kwargs))
        pairs = zip(self.op.schema.returns, returned, strict=True)
        return {result.name: value for result, value in pairs if not result.is_mutated}


def whole_storage(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.as_strided([tensor.untyped_storage().nbytes() // tensor.itemsize], [1], 0)


def copied(tensor: torch.Tensor) -> torch.Tensor:
    """Unlike `clone`, this keeps the strides, the offset and what lies in the gaps."""
    if tensor.is_contiguous() and not tensor.storage_offset():
        return tensor.clone()
    return (
        whole_storage(tensor)
        .clone()
        .as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
    )


def all_tensors(values: Mapping[str, Any]) -> Iterator[torch.Tensor]:
    return (tensor for value in values.values() for tensor in tensors_in(value))


def changed(values: Values, change: Callable[[torch.Tensor], Any], *names: str) -> Values:
    """With no names, every tensor is changed."""
    return values | {name: map_tensors(change, values[name]) for name in names or values}


def is_floating(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex())


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
