"""A built op beside its model, with the ways in which checks call it."""

from __future__ import annotations

import importlib
import pkgutil
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from opgen.build.manifest import BuildError, read_manifest
from opgen.emit.python.signatures import function_name
from opgen.lowering.steps import CallSteps, lower
from opgen.model.expr import DEVICE_TESTS, Property, mentions
from opgen.model.kernels import Kernel
from opgen.model.layout import BINARY
from opgen.model.project import Op, Project
from opgen.model.rules import expressions
from opgen.project.steps import check_is_own_output
from opgen.runtime.python.autograd.recording import is_recorded
from opgen.runtime.python.calls.results import with_saved
from opgen.runtime.python.values import LISTS, by_label, map_tensors, tensors_in
from opgen.verify.sampling.evaluation import evaluate
from opgen.verify.sampling.narrowing import layouts_read_by, narrowed
from opgen.verify.sampling.trial import CallLog
from opgen.verify.sampling.trial import Values as Values


def import_package(project: Project, root: Path) -> Any:
    """The package's `_generated` module: the one built in place, or else an installed one."""
    check_is_own_output(root, project)
    manifest = read_manifest(root, project.generated_dir)
    needs_no_binary = manifest is not None and not manifest.sources
    is_built_here = needs_no_binary or any((root / project.package_dir).glob(f"{BINARY}.*"))
    extend_import_path(project, root, is_first=is_built_here)
    try:
        generated = importlib.import_module(f"{project.package}._generated")
    except ModuleNotFoundError as error:
        raise BuildError(f"{error}. Run `opgen build` first.") from None
    except ImportError as error:
        raise BuildError(str(error)) from None
    if generated._ops.library.origin.spec_digest != project.digest:
        raise BuildError(f"{generated.__file__} is from another ops.yaml. Run `opgen build`.")
    return generated


def extend_import_path(project: Project, root: Path, is_first: bool = False) -> None:
    if (folder := str(root / project.python_dir)) not in sys.path:
        sys.path.insert(0 if is_first else len(sys.path), folder)
    if str(root) not in sys.path:
        sys.path.append(str(root))  # for `reference` and `samples` outside the package


def set_seed(seed: int) -> None:
    # With no accelerator, `manual_seed` spends milliseconds on noting the seed for one.
    (torch if torch.accelerator.is_available() else torch.default_generator).manual_seed(seed)


@dataclass(frozen=True)
class Subject:
    op: Op
    root: Path
    generated: Any
    log: CallLog = field(default_factory=CallLog)
    kernel: str = ""  # the name of the one to run, if the op has lists
    device: str = "cpu"  # that inputs are drawn for

    def listed_kernel(self, device: str) -> Kernel | None:
        kernels = self.op.kernels_on(device)
        return next((one for one in kernels if self.kernel and one.name == self.kernel), None)

    def on(self, device: str) -> Subject:
        """The subject whose op takes only the calls that its kernel for that device does."""
        if (kernel := self.listed_kernel(device)) is None:
            return replace(self, device=device)
        gpu = self._runtime("calls.choice").capability(torch.device(device))
        return replace(self, op=narrowed(self.op, kernel, gpu), device=device)

    def running(self, is_strict: bool = False) -> AbstractContextManager[None]:
        """The state in which to call the op, with the subject's kernel chosen.

        Unless it is strict, another kernel runs a call that a check or a formula has changed.
        """
        if not self.kernel:
            return nullcontext()
        choice, names = self._runtime("calls.choice"), {self.op.schema.full_name: self.kernel}
        manager: AbstractContextManager[None] = choice.using_kernels(self.library, names, is_strict)
        return manager

    def why_absent(self, kernel: Kernel) -> str:
        """What this build or environment lacks, for a kernel of a list."""
        lists = self._runtime("calls.choice").kernel_lists[self.description]
        why: str = next(one for one in lists if one.key == kernel.key).why_absent(kernel.name)
        return why

    def _runtime(self, module: str) -> Any:
        return importlib.import_module(f"{self.generated.__name__}._runtime.{module}")

    @cached_property
    def named_in_inputs(self) -> set[str]:
        rules = (entry.rule for entry in self.op.rules.inputs.values())
        return {node.name for rule in rules for x in expressions(rule) for node in mentions(x)}

    @cached_property
    def named_in_conditions(self) -> set[str]:
        return {node.name for one in self.op.rules.require for node in mentions(one.expr)}

    @cached_property
    def asks_device(self) -> bool:
        nodes = self.op.rules.expressions
        return any(isinstance(node, Property) and node.name in DEVICE_TESTS for node in nodes)

    @cached_property
    def layouts_read(self) -> set[str]:
        """The tensors whose strides the kernel's conditions look at."""
        kernel = self.listed_kernel(self.device)
        return {
            name
            for one in (kernel.conditions if kernel else ())
            for name in layouts_read_by(one.expr)
        }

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
        return self.library.ops[self.op.schema.registered.full_name]

    @cached_property
    def wrapper(self) -> Callable[..., Any]:
        name = f"_untyped_{self.op.schema.flat_name}" if self.op.typing.types else ""
        function: Callable[..., Any] = getattr(self.generated, name or function_name(self.op))
        return function

    def accepts(self, values: Values) -> bool:
        """Whether the call keeps the op's rules, and fits the kernel."""
        if not self.keeps_rules(values):
            return False
        if (kernel := self.listed_kernel(self.device)) is None:
            return True
        names = self.with_dims(values)
        for name in self.layouts_read:
            if (parameter := self.description.parameters[name]).is_laid_out:
                names[name] = self._runtime("calls.layouts").laid_out(
                    names[name], parameter.arrangement
                )
        return all(
            evaluate(one.expr, self.op, self.description, names) for one in kernel.conditions
        )

    def takes_with_its_kernel(self, values: Values) -> bool:
        """Whether this call would run the kernel that the subject names, if that is chosen."""
        kernel = self.listed_kernel(self.device)
        return kernel is not None and self.accepts(values) and not self.why_absent(kernel)

    def with_dims(self, values: Values) -> Values:
        """Add what the rules bind, if any expression of the op reads that."""
        dims = self.description.derivatives.dims
        bound = dims(*self.description.in_order(values)) if dims else ()
        of_items = {name for group in self.op.rules.item_groups for name in group.variables}
        variables = (name for name in self.op.rules.variables if name not in of_items)
        return values | dict(zip(variables, bound, strict=False))

    def keeps_rules(self, values: Values) -> bool:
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
        return self.run_as_given(self.with_mutated_copied(self.reseeded(values, seed)), function)

    def with_mutated_copied(self, values: Values) -> Values:
        return values | {
            a.name: map_tensors(copied, values[a.name]) for a in self.op.schema.mutated
        }

    def run_as_given(self, values: Values, function: Callable[..., Any] | None = None) -> Values:
        """As `run`, but on these very tensors."""
        mutated = {argument.name: values[argument.name] for argument in self.op.schema.mutated}
        return self.run_in_place(values, function) | mutated

    def compared(self, results: Values) -> dict[str, torch.Tensor]:
        """By label, the results that every version of the op must give. A number is a tensor."""
        left_out = (*self.op.testing.unchecked, *self.op.saved)
        kept = {name: _as_tensors(value) for name, value in results.items() if name not in left_out}
        return by_label(kept, kept)

    def reseeded(self, values: Values, seed: int = 0) -> Values:
        """Reset whatever the op draws its random numbers from."""
        if self.op.draws_numbers:
            set_seed(seed)
            for value in values.values():
                if isinstance(value, torch.Generator):
                    value.manual_seed(seed + 1)  # a kernel that ignores it must differ
        given = (name for name in self.op.seeds if seed and values[name] is not None)
        return values | {name: values[name] + seed for name in given}

    def run_in_place(self, values: Values, function: Callable[..., Any] | None = None) -> Values:
        """A `saved` result is left out if the function doesn't return it."""
        description, op = self.description, self.op
        if function is None and (op.saved or op.schema.flags):
            returned = description.call(self.with_flags(values))
        else:
            args, kwargs = self.public_arguments(values)
            returned = (function or self.wrapper)(*args, **kwargs)
            returned = with_saved(description, returned) if op.saved else returned
        pairs = zip(op.schema.returns, description.unpack(returned), strict=True)
        found = {result.name: value for result, value in pairs if not result.is_mutated}
        omitted = {name for name in op.saved if function is not None and found[name] is None}
        return {name: value for name, value in found.items() if name not in omitted}

    def with_flags(self, values: Values) -> Values:
        """Each `needs_grad` is drawn like any `bool`, but is true where the op makes it so."""
        flags = self.op.schema.flags.items()
        return values | {flag: values[flag] or is_recorded(values[name]) for name, flag in flags}

    def public_arguments(self, values: Values) -> tuple[list[Any], Values]:
        args, kwargs = self.public_description.split(values)
        return args, kwargs

    @property
    def public_description(self) -> Any:
        return self.library.ops[self.op.schema.full_name]


def _as_tensors(value: object) -> object:
    if isinstance(value, LISTS):
        return list(map(_as_tensors, value))
    if isinstance(value, bool | int | float):
        return torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)
    return value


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


def wide(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().to(torch.complex128 if tensor.is_complex() else torch.float64)


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
