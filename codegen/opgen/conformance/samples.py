"""The inputs that an op is checked on: those of its `samples`, or else drawn from its rules."""

from __future__ import annotations

import inspect
import pkgutil
from typing import Any

import torch

from opgen.analysis.dtypes import possible_dtypes
from opgen.conformance.drawing import BATCH, Drawer
from opgen.conformance.outcome import NotApplicable, Skip
from opgen.conformance.subject import Subject, Values, all_tensors, changed, is_floating
from opgen.model import rules as r
from opgen.model.expr import Kind
from opgen.model.project import Op
from opgen.runtime.python.values import map_tensors, repeated


def listed_dtypes(op: Op) -> list[str]:
    """One name for each round of checks. Where the YAML lists none, float32 stands for all."""
    longest = max(op.rules.dtypes.values() or [("float32",)], key=len)
    return list(longest)


class Samples:
    def __init__(self, subject: Subject, device: str, dtype: str, seed: int) -> None:
        self.subject = subject
        self.op = subject.op
        self.device = torch.device(device)
        self.dtype: torch.dtype = getattr(torch, dtype)
        self.seed = seed
        rounds = listed_dtypes(self.op)
        turn = rounds.index(dtype) if dtype in rounds else 0
        self.dtypes = {
            "": self.dtype if is_floating(torch.empty(0, dtype=self.dtype)) else torch.float32
        }
        for name, allowed in self.op.rules.dtypes.items():
            chosen = dtype if dtype in allowed else allowed[turn % len(allowed)]
            self.dtypes[name] = getattr(torch, chosen)

    def filled(self) -> list[Values]:
        if self.op.samples:
            return [values for values in self._given() if not _is_empty(values)]
        found = [self._draw(is_plain) for is_plain in (True, False)]
        if not any(values is not None for values in found):
            raise Skip("no draw satisfies `require`: name `samples`")
        return [values for values in found if values is not None]

    def empty(self) -> list[Values]:
        if not self.op.schema.tensor_arguments:
            raise NotApplicable
        if self.op.samples:
            if found := [values for values in self._given() if _is_empty(values)]:
                return found
            raise Skip("`samples` yields no empty tensor")
        rules = self.op.rules
        dims = [name for name, kind in rules.variables.items() if kind is not Kind.DTYPE]
        forms = (form for entry in rules.inputs.values() for form in r.forms(entry.rule))
        if any(form.broadcasts for form in forms):
            dims.append(BATCH)
        drawn = (self._draw(is_plain=True, empty_dim=dim) for dim in dims)
        if found := [values for values in drawn if values is not None and _is_empty(values)]:
            return found
        raise NotApplicable

    def other_values(self, values: Values) -> Values:
        """Valid arguments of the same shapes."""
        if not self.op.samples:
            return changed(values, lambda tensor: tensor.flatten().roll(1).view_as(tensor))
        free = [name for name in self.op.autograd.inputs if is_floating(values[name])]
        return values | {name: values[name] * 0.5 for name in free}

    def _draw(self, is_plain: bool, empty_dim: str = "") -> Values | None:
        for argument in self.op.schema.tensor_arguments:
            if argument.name not in self.op.rules.inputs:
                raise Skip(f"no shape rule for {argument.name}: add one, or name `samples`")
        values = Drawer(self.subject, self.dtypes, self.seed + is_plain, is_plain).draw(empty_dim)
        if values is None:
            return None
        generator = torch.Generator().manual_seed(self.seed)
        values = changed(values, lambda tensor: _random_like(tensor, generator).to(self.device))
        values |= {name: self.device for name, v in values.items() if isinstance(v, torch.device)}
        # A logarithm or a root would make every check compare NaN with NaN.
        results = filter(is_floating, all_tensors(self.subject.run(values)))
        if not all(result.to(torch.complex128).isfinite().all() for result in results):
            return changed(values, lambda t: t.double().abs().to(t) if t.is_floating_point() else t)
        return values

    def _given(self) -> list[Values]:
        function = pkgutil.resolve_name(str(self.op.samples))
        offered = {"device": self.device, "dtype": self.dtype}
        wanted = {
            key: offered[key] for key in inspect.signature(function).parameters if key in offered
        }
        torch.manual_seed(self.seed)
        found = [self._by_name(sample) for sample in function(**wanted)]
        if not found:
            raise AssertionError(f"{self.op.samples} yields nothing")
        for values in found:
            for name, value in values.items():
                cast = value if "dtype" in wanted else self._cast(name, value)
                values[name] = map_tensors(lambda tensor: tensor.detach().to(self.device), cast)
        return found

    def _by_name(self, sample: Any) -> Values:
        args, kwargs = (sample, {}) if isinstance(sample, tuple | list) else ((sample,), {})
        if args and isinstance(args[-1], dict):
            args, kwargs = args[:-1], args[-1]
            if len(args) == 1 and isinstance(args[0], tuple):
                args = args[0]
        bound = inspect.signature(self.subject.wrapper).bind(*args, **kwargs)
        bound.apply_defaults()
        pairs = zip(self.op.schema.arguments, bound.arguments.values(), strict=True)
        return {a.name: repeated(v, a.list_size) if a.list_size else v for a, v in pairs}

    def _cast(self, name: str, value: Any) -> Any:
        allowed = possible_dtypes(name, self.op.rules)
        if allowed is not None and str(self.dtype).removeprefix("torch.") not in allowed:
            return value
        return map_tensors(lambda t: t.to(self.dtype) if t.is_floating_point() else t, value)


def _is_empty(values: Values) -> bool:
    return any(tensor.numel() == 0 for tensor in all_tensors(values))


def _random_like(tensor: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    if not is_floating(tensor):  # 0 and 1 are valid as indices too
        return torch.randint(2, tensor.shape, generator=generator).to(tensor.dtype)
    # Apart from each other and from zero, where many ops have a kink.
    shape = (*tensor.shape, 2 if tensor.is_complex() else 1)
    count = torch.Size(shape).numel()
    jitter, signs = torch.rand(2, count, generator=generator, dtype=torch.float64)
    sizes = 0.1 + 0.8 * (torch.randperm(count, generator=generator) + jitter / 2) / max(count, 1)
    parts = sizes.copysign(signs - 0.5).view(shape)
    return (torch.view_as_complex(parts) if tensor.is_complex() else parts[..., 0]).to(tensor.dtype)
