"""A built op beside its model, with the ways in which checks call it."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from opgen.build.manifest import BuildError, read_manifest
from opgen.emit.python.signatures import function_name
from opgen.layout import BINARY
from opgen.model.project import Op, Project
from opgen.runtime.python.values import map_tensors, tensors_in

Values = dict[str, Any]  # by the name of an argument or a result


def import_package(project: Project, root: Path) -> Any:
    """The package's `_generated` module: the one built in place, or else an installed one."""
    manifest = read_manifest(root)
    needs_no_binary = manifest is not None and not manifest.sources
    is_built_here = needs_no_binary or any((root / project.package_dir).glob(f"{BINARY}.*"))
    if str(root / "python") not in sys.path:
        sys.path.insert(0 if is_built_here else len(sys.path), str(root / "python"))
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


@dataclass(frozen=True)
class Subject:
    op: Op
    root: Path
    generated: Any

    @property
    def description(self) -> Any:
        return self.generated._ops.library.ops[self.op.schema.full_name]

    @property
    def wrapper(self) -> Callable[..., Any]:
        name = f"_untyped_{self.op.schema.flat_name}" if self.op.typing.types else ""
        function: Callable[..., Any] = getattr(self.generated, name or function_name(self.op))
        return function

    def accepts(self, values: Values) -> bool:
        """Whether the rules and conditions hold."""
        try:
            self.generated._ops.Call(self.description, dict(values)).check()
        except RuntimeError:
            return False
        return True

    def run(self, values: Values, function: Callable[..., Any] | None = None) -> Values:
        """Call on copies of what is mutated, and return those with the results."""
        mutated = {a.name: map_tensors(_copy, values[a.name]) for a in self.op.schema.mutated}
        if self.op.is_random:
            torch.manual_seed(0)
        return self.run_in_place(values | mutated, function) | mutated

    def run_in_place(self, values: Values, function: Callable[..., Any] | None = None) -> Values:
        args, kwargs = self.description.split(values)
        returned = self.description.unpack((function or self.wrapper)(*args, **kwargs))
        pairs = zip(self.op.schema.returns, returned, strict=True)
        return {result.name: value for result, value in pairs if not result.is_mutated}


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    """Unlike `clone`, this keeps gaps between elements."""
    if tensor.is_contiguous() or 0 in tensor.stride():
        return tensor.clone()
    return tensor.new_empty_strided(tensor.shape, tensor.stride()).copy_(tensor)


def all_tensors(values: Mapping[str, Any]) -> Iterator[torch.Tensor]:
    return (tensor for value in values.values() for tensor in tensors_in(value))


def changed(values: Values, change: Callable[[torch.Tensor], Any], *names: str) -> Values:
    """With no names, every tensor is changed."""
    return values | {name: map_tensors(change, values[name]) for name in names or values}


def is_floating(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex())
