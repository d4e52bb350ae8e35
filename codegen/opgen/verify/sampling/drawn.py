"""Samples that are drawn from an op's rules, and filled with values inside its domain."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from opgen.model.expr import Variable
from opgen.model.project import Op
from opgen.model.schema import Value
from opgen.model.testing import Mixture
from opgen.runtime.python.values import map_tensors, tensors_in
from opgen.spec.analysis.dtypes import can_be_floating, dtype_sources, possible_dtypes
from opgen.verify.sampling import filling
from opgen.verify.sampling.drawing import CannotDraw, Draw, Drawer
from opgen.verify.sampling.filling import Spread
from opgen.verify.sampling.memory import fresh_memory_zeroed
from opgen.verify.sampling.placement import stays_on_host, with_strides_of
from opgen.verify.sampling.plan import Coverage, Oddity, Plan
from opgen.verify.sampling.sample import Sample
from opgen.verify.sampling.subject import Subject, Values, all_tensors, first_line, is_floating

_GUESSED_TYPES = ("int", "SymInt", "float", "Scalar", "complex", "ScalarType")


def _is_data(op: Op, name: str) -> bool:
    """Whether an integer tensor's dtype is a variable that may be floating, or is a result's."""
    variables = {x for x in dtype_sources(name, op.rules) if isinstance(x, Variable)}
    shared = any(variables & dtype_sources(result, op.rules) for result in op.rules.results)
    return can_be_floating(name, op.rules) or (shared and len(op.rules.dtypes) == 1)


def _returns_indices(op: Op) -> bool:
    return any(
        possible_dtypes(name, op.rules) in ({"int32"}, {"int64"}) for name in op.rules.results
    )


def unranged_indices(op: Op) -> list[str]:
    """Tensors that may well be indices or offsets, and have no range."""
    return [
        argument.name
        for argument in op.schema.tensor_arguments
        if not op.samples and argument.name not in op.testing.values
        if not _is_data(op, argument.name)
        if (dtypes := possible_dtypes(argument.name, op.rules)) and dtypes <= {"int32", "int64"}
    ]


class DrawnSamples:
    def __init__(
        self, subject: Subject, device: torch.device, dtypes: dict[str, torch.dtype]
    ) -> None:
        self.subject, self.op = subject, subject.op
        self.device, self.dtypes = device, dtypes
        conditions = f"the conditions of {subject.kernel}" if subject.kernel else "`require`"
        self.obstacle = f"no draw satisfies {conditions}: give `test.sizes`, or name `samples`"
        for argument in self.op.schema.tensor_arguments:
            if argument.name not in self.op.rules.inputs:
                raise CannotDraw(f"no shape rule for {argument.name}: add one, or name `samples`")

    def draw(self, plan: Plan, coverage: Coverage | None = None) -> Draw | None:
        attempts = 200 if plan.choices or coverage else 4000
        return Drawer(self.subject, self.dtypes, plan, coverage).draw(attempts)

    def fill(self, draw: Draw, spread: Spread = Spread.SIGNED) -> Sample | None:
        """There is no sample if a tensor has elements, and an empty range to take them from."""
        call, values = draw.call, {}
        for argument in self.op.schema.arguments:
            rng = filling.generator_for(argument.name, draw.plan)
            fill = partial(self._filled, draw, spread, argument.name, rng)
            try:
                value = map_tensors(fill, call.values[argument.name])
            except filling.NoRoom as lack:
                self.obstacle = f"`test.values` gives {argument.name} {lack}"
                return None
            if argument.base == "Device" and (value is not None or self.device.type != "cpu"):
                value = self.device
            elif argument.base == "Generator" and value is not None:
                value = torch.Generator(self.device)
            values[argument.name] = value
        guesses = (a.name for a in self.op.schema.arguments if self._is_guess(a, values[a.name]))
        return Sample(values, draw.plan, guesses=tuple(guesses))

    def _filled(
        self, draw: Draw, spread: Spread, name: str, rng: torch.Generator, model: torch.Tensor
    ) -> torch.Tensor:
        like, plan, is_data = model.as_subclass(torch.Tensor), draw.plan, _is_data(self.op, name)
        floats = (n for n, v in draw.call.values.items() if any(map(is_floating, tensors_in(v))))
        is_spared = plan.oddity is Oddity.ALL_ZEROS and name != next(floats, None)
        oddity = Oddity.NONE if is_spared else plan.oddity
        if name in plan.given:
            tensor = torch.full(like.shape, plan.given[name], dtype=like.dtype)
        elif domain := self.op.testing.values.get(name):
            own = plan if isinstance(domain, Mixture) else replace(plan, oddity=oddity)
            tensor = filling.within(like, domain, draw.call.evaluate, own, rng)
        elif is_floating(like):
            tensor = filling.with_oddity(filling.floats(like, spread, plan, rng), oddity, rng)
        elif is_data and _returns_indices(self.op) and like.itemsize > 2:
            tensor = filling.distinct_integers(like, rng)  # a tie has more than one answer
        else:
            smallest = min((n for t in all_tensors(draw.call.values) for n in t.shape), default=1)
            tensor = filling.integers(like, is_data, smallest, rng)
            is_number = is_data or (filling.is_narrow(like.dtype) and "mask" not in name)
            if is_number and oddity in (Oddity.A_ZERO, Oddity.ENDS):
                tensor = filling.with_oddity(tensor, oddity, rng)
        device = "cpu" if stays_on_host(self.op, name, plan) else self.device
        return with_strides_of(model, tensor.to(device))

    def _is_guess(self, argument: Value, value: Any) -> bool:
        default = self.subject.description.parameters[argument.name].default
        if argument.base not in _GUESSED_TYPES or argument.name in self.op.testing.values:
            return False
        is_default = value == (list(default) if isinstance(default, tuple) else default)
        ruled = {*self.subject.named_in_conditions, *self.op.testing.sizes}
        return not is_default and argument.name not in ruled

    def fill_within_domain(self, draw: Draw) -> Sample | None:
        """Outside an op's domain, every check would compare NaN with NaN."""
        with_infinities = None
        for spread in Spread:
            if (sample := self.fill(draw, spread)) is None:
                return None
            if (results := self._probe(sample)) is None:
                continue
            checked = {n: v for n, v in results.items() if n not in self.op.testing.unchecked}
            wide = [t.to(torch.complex128) for t in all_tensors(checked) if is_floating(t)]
            if all(tensor.isfinite().all() for tensor in wide):
                return sample
            is_usual = draw.plan.scale == 1 and draw.plan.oddity is Oddity.NONE
            if is_usual and not any(tensor.isnan().any() for tensor in wide):
                with_infinities = with_infinities or sample
            self.obstacle = "the drawn inputs give NaN: say which are valid in `test.values`"
        return with_infinities

    def _probe(self, sample: Sample) -> Values | None:
        """The results, or None if the input is at fault. Other errors are left to the checks."""
        if reference := self.subject.reference:
            with contextlib.suppress(Exception):
                return self.subject.run(sample.values, reference)
            if sample.plan.oddity is not Oddity.NONE:
                return None  # a kernel that checks nothing might crash on it
        try:
            sample.announce(self.subject.log)
            with fresh_memory_zeroed():
                return self.subject.run(sample.values)
        except Exception as error:
            if not reference:
                return {}
            self.obstacle = (
                f"the op and its reference refuse the drawn inputs ({first_line(error)}):"
                " say which are valid in `require` or `test.values`"
            )
            return None
