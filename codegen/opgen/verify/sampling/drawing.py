"""Draws arguments that satisfy an op's rules and conditions.

It follows the steps of a call, and makes each tensor where the op would
have checked it. When a condition fails, one thing that it mentions is mended or drawn again.
"""

from __future__ import annotations

import contextlib
import math
import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from opgen.lowering import steps as s
from opgen.model import expr as e
from opgen.model import rules as r
from opgen.model.schema import BaseType, OptionalType, Type, Value
from opgen.model.testing import (
    BATCH,
    Between,
    Choices,
    Longest,
    Part,
    Range,
    expressions_of,
    parts_of,
)
from opgen.verify.sampling import filling
from opgen.verify.sampling.conditions import repairs
from opgen.verify.sampling.drawn_call import DrawnCall
from opgen.verify.sampling.options import cap_on, integers_near, is_axis, options_for
from opgen.verify.sampling.placement import LAYOUTS, placed, stays_on_host
from opgen.verify.sampling.plan import SMALL_SIZES, Coverage, Plan
from opgen.verify.sampling.subject import Subject, all_tensors


class CannotDraw(Exception):
    """The YAML doesn't say enough. The message names the key that would."""


@dataclass(frozen=True)
class Draw:
    plan: Plan  # with nothing left open
    call: DrawnCall
    elements: int  # of the largest tensor, results included


class _Unmet(Exception):
    def __init__(self, names: Sequence[str], repairs: Sequence[tuple[str, int, bool]] = ()) -> None:
        self.names, self.repairs = names, repairs


class Drawer:
    """With no coverage, the call is the plain one, with defaults and all optional tensors."""

    def __init__(
        self,
        subject: Subject,
        dtypes: dict[str, torch.dtype],
        plan: Plan,
        coverage: Coverage | None = None,
    ) -> None:
        self.subject, self.op = subject, subject.op
        self.steps = subject.steps
        self.dtypes = dtypes  # by variable; "" is for all others
        self.plan, self.coverage = plan, coverage
        self.random = random.Random(plan.seed)
        self.sizes, self.choices = dict(plan.sizes), dict(plan.choices)
        self.redrawn: set[str] = set()
        self.used: set[str] = set()
        self.asks_device = subject.asks_device

    def draw(self, attempts: int) -> Draw | None:
        for _ in range(attempts):
            try:
                return self._attempt()
            except _Unmet as unmet:
                is_changed = self._repair(unmet.repairs) or self._forget(unmet.names)
            except (RuntimeError, ArithmeticError, IndexError):
                is_changed = self._forget([*self.sizes, *self.choices])
            if not is_changed:
                break
        return None

    def _repair(self, offered: Sequence[tuple[str, int, bool]]) -> bool:
        for name, value, is_rounding in offered:
            is_free = name not in self.plan.pinned or (is_rounding and name not in self.redrawn)
            is_size = name in self.sizes
            is_set = name in self.op.testing.values or name in self.plan.given
            if not is_free or is_set or (is_size and value <= 0):
                continue
            # Not always, or the search could go round in a circle.
            if name in self.plan.pinned or self.random.random() < 0.8:
                (self.sizes if is_size else self.choices)[name] = value
                self.redrawn.add(name)
                return True
        return False

    def _forget(self, names: Sequence[str]) -> bool:
        free = [name for name in (*self.sizes, *self.choices) if name not in self.plan.pinned]
        named = [name for name in free if name.partition("#")[0] in names]
        if not free or (not named and self.plan.pinned.union(self.plan.given).intersection(names)):
            return False
        # Now and then anything is drawn again, or the search could stay in a corner.
        name = self.random.choice(named if named and self.random.random() < 0.9 else free)
        (self.sizes if name in self.sizes else self.choices).pop(name)
        self.redrawn.add(name)
        return True

    def _attempt(self) -> Draw:
        arguments, steps = self.op.schema.arguments, self.steps
        self.used = set()
        call = DrawnCall(self.subject, self._size)
        # An axis depends on the tensors' ranks, and `test.values` on whatever it names.
        early = [a for a in arguments if a.holds_tensors or not self._is_late(a)]
        for argument in early:
            call.values[argument.name] = self._argument(call, argument)
        late = [argument for argument in arguments if argument not in early]
        call.values |= dict.fromkeys(argument.name for argument in late)
        if late and not {argument.name for argument in late} & self.subject.named_in_inputs:
            self._follow(call, steps.bind)
        elif self.op.rules.axes:
            # The rules that need an axis come after those of the tensors that it may be of.
            with contextlib.suppress(RuntimeError):
                self._follow(call, steps.bind)
        for argument in late:
            call.values[argument.name] = self._argument(call, argument)
        self._follow(call, (*steps.bind, *steps.require))
        call.conditions_hold = True
        self._follow(call, steps.bind if s.has_computed_dims(steps.bind) else ())
        if not self.subject.accepts(call.values):
            raise _Unmet(())
        counts = self._follow(call, (*steps.results, *steps.scratch))
        counts += [tensor.numel() for tensor in all_tensors(call.values)]
        sizes = {name: size for name, size in self.sizes.items() if name in self.used}
        choices = {name: choice for name, choice in self.choices.items() if name in self.used}
        return Draw(replace(self.plan, sizes=sizes, choices=choices), call, max(counts, default=0))

    def _follow(self, call: DrawnCall, steps: Iterable[s.Step]) -> list[int]:
        """Gives the number of elements of each result that the steps plan."""
        counts = []
        for step in steps:
            match step:
                case s.Match():
                    call.values[step.name] = self._tensors(call, step) if step.forms else None
                case s.Evaluate():
                    call.evaluate(step.expr)
                case s.Require(condition=condition) if not call.evaluate(step.part):
                    names = [one.name for one in e.mentions(condition.expr)]
                    raise _Unmet(names, repairs(condition.expr, call))
                case s.Plan():
                    counts.append(math.prod(_sizes_of_result(call, step.rule)))
                case s.Branch():
                    side = step.then if call.evaluate(step.test) else step.otherwise
                    counts += self._follow(call, side)
                case s.ForEachItem():
                    with contextlib.closing(call.each_item(step.group)) as turns:
                        for _ in turns:
                            counts += self._follow(call, (*step.matches, *step.plans))
        return counts

    def _is_late(self, argument: Value) -> bool:
        domain = self.op.testing.values.get(argument.name)
        named = domain and any(map(e.mentions, expressions_of(domain)))
        return bool(named) or isinstance(domain, Longest) or is_axis(self.op, argument)

    def _choose(self, name: str, options: Sequence[Any], may_repeat: bool = True) -> Any:
        self.used.add(name)
        if name not in self.choices:
            taken = [value for key, value in self.choices.items() if not key.endswith("?")]
            taken = [] if may_repeat else [value for value in taken if type(value) is not bool]
            fresh = [option for option in options if option not in taken] or options
            if name in self.redrawn:
                self.choices[name] = self.random.choice(options)
            elif self.coverage:
                self.choices[name] = self.coverage.pick(name, fresh, self.choices, self.random)
            else:
                self.choices[name] = fresh[0]
        return self.choices[name]

    def _size(self, name: str) -> int:
        self.used.add(name)
        if name not in self.sizes:
            options = [size for size in SMALL_SIZES if size not in self.sizes.values()][:4]
            if name in self.redrawn:
                near = [size for size in integers_near(self.op, name) if size > 0]
                options = [*SMALL_SIZES, 1, 1, 8, 12, *near, *near]
            most = cap_on(self.op, name)
            allowed = [size for size in options or SMALL_SIZES[:2] if size <= most]
            self.sizes[name] = self.random.choice(allowed or [int(most)])
        return self.sizes[name]

    def _argument(self, call: DrawnCall, argument: Value) -> Any:
        if argument.name in self.sizes:
            return self._size(argument.name)
        given = self.plan.given
        if argument.name in given and (not argument.holds_tensors or given[argument.name] is None):
            return given[argument.name]
        if isinstance(domain := self.op.testing.values.get(argument.name), Longest):
            return self._longest_step(call, domain.tensor)
        default = self.subject.description.parameters[argument.name].default
        return self._part(call, argument, argument.type, argument.name, default)

    def _longest_step(self, call: DrawnCall, name: str) -> int:
        """The offsets are filled as they will be in the sample."""
        if call.values[name] is None:
            return self._size(f"{name}#longest")
        step = s.Match(name, tuple(r.forms(self.op.rules.inputs[name].rule)))
        like, domain = self._tensors(call, step), self.op.testing.values[name]
        assert isinstance(like, torch.Tensor)
        rng = filling.generator_for(name, self.plan)
        try:
            steps = filling.within(like, domain, call.evaluate, self.plan, rng).diff()
        except filling.NoRoom:
            raise _Unmet(()) from None
        return int(steps.max()) if steps.numel() else 0

    def _part(self, call: DrawnCall, argument: Value, type_: Type, name: str, default: Any) -> Any:
        """An argument, or an item of one. Choices about its form have names that end in `?`."""
        if isinstance(type_, OptionalType):
            is_usual = argument.holds_tensors or default is not None
            can_be_drawn = argument.holds_tensors or self._options(call, argument, default)
            presences = [is_usual, not is_usual] if can_be_drawn else [False]
            if self._choose(f"{name}#present?", presences):
                return self._part(call, argument, type_.element, name, default)
            return None
        if not isinstance(type_, BaseType):
            items = list(default or ())
            lengths = [type_.size] if argument.required_length else [2, 1, 3]
            lengths = [1] if type_.size == 1 and default is None else lengths
            is_default_first = default is not None and not argument.required_length
            leader = next(
                (g.inputs[0] for g in self.op.rules.item_groups if name in g.inputs), name
            )
            lengths = [len(items), *lengths] if is_default_first else lengths
            count = self._choose(f"{leader}#length?", lengths)
            if argument.takes_none and not self._choose(f"{name}#present?", [True, False]):
                return []
            items += [None] * count
            return [
                self._part(call, argument, type_.element, f"{name}#{i}", items[i])
                for i in range(count)
            ]
        if type_.name == "Tensor":
            return torch.empty(0, device="meta")
        options = self._options(call, argument, default)
        if not options:
            raise CannotDraw(f"opgen can't draw `{argument}`: list its choices in `test.values`")
        is_number = type_.name in ("int", "SymInt", "float", "Scalar")
        is_default = not self.coverage and default is not None
        if self._is_late(argument) and self.choices.get(name, options[0]) not in options:
            self.choices[name] = self.random.choice(options)  # the sizes have changed since
        return self._choose(name, options, may_repeat=is_default or not is_number)

    def _options(self, call: DrawnCall, argument: Value, default: Any) -> Sequence[Any]:
        defaults = [] if default is None or isinstance(default, list | tuple) else [default]
        domain = self.op.testing.values.get(argument.name)
        if domain is None:
            if is_axis(self.op, argument):
                owner = self.op.rules.axes.get(argument.name)
                tensors = [call.values[owner]] if owner else all_tensors(call.values)
                rank = next((tensor.dim() for tensor in tensors if tensor.dim()), 1)
                defaults = [axis for axis in defaults if not owner or -rank <= axis < rank]
                return list(dict.fromkeys([*defaults, *range(rank), *range(-rank, 0)]))
            options = options_for(self.op, argument, defaults, self.dtypes[""])
            most = self.op.testing.most.get(argument.name)
            return options if most is None else [n for n in options if n <= most] or [most]
        numbers = [number for part in parts_of(domain) for number in _numbers_in(call, part)]
        if argument.base == "float":
            numbers = [number if number is None else float(number) for number in numbers]
        return sorted(dict.fromkeys(numbers), key=lambda number: number not in defaults)

    def _tensors(self, call: DrawnCall, step: s.Match) -> object:
        name, forms = step.name, step.forms
        form = forms[self._choose(f"{name}#form?", range(len(forms))) % len(forms)]
        if isinstance(form.dtype, e.Variable):
            call.bound.setdefault(form.dtype.name, self._dtype(form.dtype.name))
        dtype = call.evaluate(form.dtype)

        def tensor(label: str) -> torch.Tensor:
            parts = (self._dims(call, name, f"{label}#{i}", a) for i, a in enumerate(form.axes))
            shape = [size for part in parts for size in part]
            made = torch.empty(shape, dtype=dtype, device="meta")
            if name in self.subject.layouts_read:
                made = LAYOUTS[self._choose(f"{name}#layout?", list(LAYOUTS))](made)
            stays = stays_on_host(self.op, name, self.plan)
            return (
                placed(made, "cpu" if stays else self.subject.device) if self.asks_device else made
            )

        if not isinstance(given := call.values[name], list):
            return tensor(name if call.index is None else f"{name}#{call.index}")
        return [item if item is None else tensor(f"{name}#{i}") for i, item in enumerate(given)]

    def _dtype(self, variable: str) -> torch.dtype:
        """The variable with the longest list has the round's dtype, and the others vary."""
        listed, usual = self.op.rules.dtypes, self.dtypes.get(variable, self.dtypes[""])
        if variable not in listed or variable == max(listed, key=lambda one: len(listed[one])):
            return usual
        others = (getattr(torch, name) for name in listed[variable])
        chosen: torch.dtype = self._choose(f"{variable}#dtype?", [*dict.fromkeys([usual, *others])])
        return chosen

    def _dims(self, call: DrawnCall, name: str, place: str, axis: r.Axis) -> Sequence[int]:
        match axis:
            case e.Variable(kind=e.Kind.INTS):
                call.bound[axis.name] = dims = self._group(self._of_item(call, axis.name))
                return dims
            case e.Variable():
                return [
                    call.bound.setdefault(axis.name, self._size(self._of_item(call, axis.name)))
                ]
            case e.Affine():
                return [axis.scale * self._dims(call, name, place, axis.variable)[0] + axis.offset]
            case e.Expr(kind=e.Kind.INTS):
                return list(call.evaluate(axis))
            case e.Expr():
                return [
                    call.evaluate(axis) if call.conditions_hold or not r.is_computed(axis) else 1
                ]
            case r.Wildcard():
                return [self._size(place)]
        call.batch = self._group(BATCH)
        call.batch_ranks[name] = len(call.batch)
        if name == next(iter(call.batch_ranks)) or self.op.schema.values[name].is_mutated:
            return self._group(BATCH)
        batch = self._group(BATCH)
        shapes = {"whole": batch, "fewer dims": batch[1:], "a dim of 1": [*batch[:-1], 1]}
        return shapes[self._choose(f"{name}#broadcast?", list(shapes))]

    def _of_item(self, call: DrawnCall, variable: str) -> str:
        """The name of a size. Under `each`, the first item's has the variable's own name."""
        is_own = any(variable in group.variables for group in self.op.rules.item_groups)
        return f"{variable}#[{call.index}]" if is_own and call.index else variable

    def _group(self, name: str) -> list[int]:
        """A group's sizes. The last one has the group's own name."""
        rank = self._choose(f"{name}#rank?", [2, 1, 3])
        return [self._size(f"{name}#{dim}" if dim else name) for dim in reversed(range(rank))]


def _numbers_in(call: DrawnCall, part: Part) -> list[Any]:
    numbers = [call.evaluate(expr) for expr in expressions_of(part)]
    match part:
        case Range():
            if not (span := range(*numbers)):
                raise _Unmet([n.name for x in expressions_of(part) for n in e.mentions(x)])
            return [span[len(span) * step // 7] for step in range(7)] + [span[-1]]
        case Between():
            low, high = numbers
            return [low + (high - low) * share for share in (0.3, 0.7, 0.02, 0.98, 0.45, 0.6)]
        case Choices():
            return numbers


def _sizes_of_result(call: DrawnCall, rule: r.Form | r.Like | r.Absent) -> Iterator[int]:
    """A length that depends on the data is left out."""
    model = call[rule.name] if isinstance(rule, r.Like) else None
    if isinstance(rule, r.Like) and isinstance(model, torch.Tensor):
        rank = call.batch_ranks.get(rule.name)
        yield from model.shape if rank is None else (*call.batch, *model.shape[rank:])
    for axis in rule.axes if isinstance(rule, r.Form) else ():
        if isinstance(axis, r.Batch):
            yield from call.batch
        elif isinstance(axis, e.Expr):
            yield from call.evaluate(axis) if axis.kind is e.Kind.INTS else [call.evaluate(axis)]
