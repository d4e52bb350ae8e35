"""Samples from the function that `samples` names."""

from __future__ import annotations

import inspect
import pkgutil
from itertools import islice
from typing import Any

import torch

from opgen.runtime.python.calls.arguments import repeated
from opgen.runtime.python.values import map_tensors, show
from opgen.spec.analysis.dtypes import possible_dtypes
from opgen.verify.sampling.devices import seeded
from opgen.verify.sampling.plan import Plan
from opgen.verify.sampling.sample import Sample
from opgen.verify.sampling.subject import Subject, Values


class GivenSamples:
    def __init__(self, subject: Subject, device: torch.device, dtype: torch.dtype) -> None:
        self.subject, self.op = subject, subject.op
        self.device, self.dtype = device, dtype
        self.function = pkgutil.resolve_name(str(self.op.samples))
        self.parameters = inspect.signature(self.function).parameters

    @property
    def sizes(self) -> dict[str, int]:
        """The sizes that the function lets opgen set, with their defaults."""
        return {
            name: parameter.default
            for name, parameter in self.parameters.items()
            if parameter.kind is parameter.KEYWORD_ONLY and type(parameter.default) is int
            if name in self.op.size_names
        }

    def make(self, plan: Plan, only: int | None = None) -> list[Sample]:
        """Return every sample that the function yields, or only the one at index `only`."""
        offered = {"device": self.device, "dtype": self.dtype}
        wanted = {key: value for key, value in offered.items() if key in self.parameters}
        with seeded(self.device, plan.seed):
            calls = map(self._by_name, self.function(**wanted, **plan.sizes))
            yielded = enumerate(
                self._with_given(call, plan) | flags for call in calls for flags in self._flags()
            )
            found = list(yielded if only is None else islice(yielded, only, only + 1))
        samples = [
            Sample({name: self._moved(name, value) for name, value in call.items()}, plan, index)
            for index, call in found
        ]
        return [sample for sample in samples if not self._is_for_another_kernel(sample)]

    def _with_given(self, call: Values, plan: Plan) -> Values:
        def given(name: str, value: Any) -> Any:
            if value is None or not self.op.schema.values[name].holds_tensors:
                return value
            return map_tensors(lambda tensor: torch.full_like(tensor, value), call[name])

        return call | {name: given(name, value) for name, value in plan.given.items()}

    def _flags(self) -> list[Values]:
        """Each sample runs with every `needs_grad` true, with none, and with each alone."""
        names = tuple(self.op.schema.flags.values())
        trues = dict.fromkeys([names, (), *((name,) for name in names)])
        return [{name: name in true for name in names} for true in trues]

    def _is_for_another_kernel(self, sample: Sample) -> bool:
        subject, values = self.subject, sample.values
        return bool(subject.kernel) and subject.keeps_rules(values) and not subject.accepts(values)

    def _by_name(self, sample: Any) -> Values:
        args, kwargs = (sample, {}) if isinstance(sample, tuple | list) else ((sample,), {})
        if args and isinstance(args[-1], dict):
            args, kwargs = args[:-1], args[-1]
            if len(args) == 1 and isinstance(args[0], tuple):
                args = args[0]
        bound = inspect.signature(self.subject.wrapper).bind(*args, **kwargs)
        bound.apply_defaults()
        pairs = zip(self.op.schema.public.arguments, bound.arguments.values(), strict=True)
        return {a.name: repeated(v, a.list_size) if a.list_size else v for a, v in pairs}

    def _moved(self, name: str, value: Any) -> Any:
        allowed = possible_dtypes(name, self.op.rules)
        casts = "dtype" not in self.parameters and (allowed is None or show(self.dtype) in allowed)

        def move(tensor: torch.Tensor) -> torch.Tensor:
            dtype = self.dtype if casts and tensor.is_floating_point() else tensor.dtype
            stays = name in self.op.rules.host_ok and tensor.is_cpu
            return tensor.detach().to("cpu" if stays else self.device, dtype)

        return map_tensors(move, value)
