"""Drafts `dtypes`, `tensors` and `host_ok` from recorded calls."""

from __future__ import annotations

from collections.abc import Sequence

from opgen.importing.entry import form, rule_lines, todo
from opgen.importing.observed.seen import Column, Seen, column, distinct, explains
from opgen.importing.observed.shapes import Names, Shapes
from opgen.model.dtypes import DTYPES
from opgen.model.schema import Schema, Value
from opgen.recording.call import View, views_in
from opgen.runtime.python.values import show
from opgen.verify.sampling.recorded import device_of


class ObservedRules:
    def __init__(self, schema: Schema, calls: Sequence[Seen]) -> None:
        self.schema, self.calls, self.names = schema, calls, Names(schema.values)
        self.shapes = Shapes(schema, calls, self.names)
        self.variables: dict[str, Column] = {}  # of dtypes
        self.inputs: dict[str, str] = {}
        # A name that an optional tensor binds is of no use to the others.
        for argument in sorted(schema.tensor_arguments, key=lambda one: one.is_optional):
            if any(views_in(seen.values[argument.name]) for seen in calls):
                self.inputs[argument.name] = self._input(argument)
        self.results = {result.name: self._result(result) for result in schema.fresh_returns}

    def lines(self, with_results: bool) -> list[str]:
        in_order = (one.name for one in self.schema.arguments if one.name in self.inputs)
        rules = {name: self.inputs[name] for name in in_order}
        tensors = {one.name for one in self.schema.fresh_returns if one.holds_tensors}
        has_results = with_results and all(self.results[name] for name in tensors)
        rules |= {name: rule for name, rule in self.results.items() if rule and has_results}
        dtypes = {name: distinct(values) for name, values in self.variables.items()}
        lines = rule_lines(dtypes, rules) if rules else []
        if on_host := [name for name in self.inputs if self._was_on_host(name)]:
            lines.append(f"host_ok: [{', '.join(on_host)}]")
        doubts = [f"{name} was always {one[0]}" for name, one in dtypes.items() if len(one) == 1]
        if doubts := [*self.shapes.doubts, *doubts, *self.shapes.rank_doubts()]:
            lines += todo(f"check these guesses: {'; '.join(doubts)}")
        if unseen := [a.name for a in self.schema.tensor_arguments if a.name not in self.inputs]:
            lines += todo(f"rules for {', '.join(unseen)}, which no recorded call passed")
        if tensors and not has_results:
            lines += todo("rules for the results, which torch.compile needs. None fits every call")
        return lines

    def _input(self, argument: Value) -> str:
        if argument.is_list:
            like = self._like(argument)
            return f"each({like or self.names.new('L') + '[...]'})"
        dtypes = self._dtypes(argument.name)
        dtype = self._known_dtype(dtypes)
        if not dtype:
            is_floating = self._is_floating(argument.name)
            is_fixed = len(distinct(dtypes)) == 1 and not is_floating
            dtype = (
                distinct(dtypes)[0] if is_fixed else self.names.new("TUV" if is_floating else "IJ")
            )
            self.variables |= {} if is_fixed else {dtype: dtypes}
        return form(dtype, self.shapes.of_input(argument.name))

    def _result(self, result: Value) -> str:
        """Empty if no rule fits."""
        if not result.holds_tensors or not any(seen.values[result.name] for seen in self.calls):
            return ""
        if like := self._like(result):
            rule = f"each({like})" if result.is_list else like
        elif result.is_list:
            return ""
        else:
            dtype = self._result_dtype(self._dtypes(result.name))
            axes = self.shapes.of_result(result.name, is_index=not self._is_floating(result.name))
            if not dtype or axes is None:
                return ""
            rule = form(dtype, axes)
        is_given = tuple(seen.values[result.name] is not None for seen in self.calls)
        if all(is_given):
            return rule
        tests = [text for text, holds in self._conditions().items() if holds == is_given]
        if tests[1:]:
            self.shapes.doubts.append(f"{result.name} may be there if {' or if '.join(tests[1:])}")
        return f"{rule} if {tests[0]} else None" if tests else ""

    def _like(self, value: Value) -> str:
        """An earlier input with the same dtypes and shapes."""

        def look(given: object) -> object:
            if isinstance(given, list):
                return tuple(map(look, given))
            return (given.dtype, given.shape) if isinstance(given, View) else None

        looks = column(self.calls, value.name, look)
        same = (name for name in self.inputs if explains(column(self.calls, name, look), looks))
        name = next(same, "")
        if name and len(distinct(looks)) == 1:
            self.shapes.doubts.append(f"like({name}) in {value.name} rests on one shape")
        return name and f"like({name})"

    def _conditions(self) -> dict[str, Column]:
        found: dict[str, Column] = {}
        for argument in sorted(self.schema.arguments, key=lambda one: one.is_optional):
            name, values = argument.name, column(self.calls, argument.name)
            if argument.is_optional:
                found[f"{name} is not None"] = tuple(value is not None for value in values)
                found[f"{name} is None"] = tuple(value is None for value in values)
            elif argument.base == "bool" and not argument.is_list:
                found |= {name: values, f"not {name}": tuple(not value for value in values)}
        return found

    def _dtypes(self, name: str) -> Column:
        return column(self.calls, name, lambda view: show(view.dtype))

    def _is_floating(self, name: str) -> bool:
        dtypes = distinct(column(self.calls, name, lambda view: view.dtype))
        return any(dtype.is_floating_point or dtype.is_complex for dtype in dtypes)

    def _known_dtype(self, dtypes: Column) -> str:
        return next((name for name, one in self.variables.items() if explains(one, dtypes)), "")

    def _result_dtype(self, dtypes: Column) -> str:
        for argument in (one for one in self.schema.arguments if one.base == "ScalarType"):
            asked = column(self.calls, name := argument.name, show)
            if distinct(asked) and explains(dtypes, asked):
                rest = tuple(None if a else dtype for a, dtype in zip(asked, dtypes, strict=True))
                otherwise = self._fixed_or_known(rest) if distinct(rest) else ""
                if not argument.is_optional:
                    return name
                return otherwise and f"({otherwise} if {name} is None else {name})"
        return self._fixed_or_known(dtypes)

    def _fixed_or_known(self, dtypes: Column) -> str:
        first, *others = distinct(dtypes)
        return self._known_dtype(dtypes) or ("" if others or first not in DTYPES else first)

    def _was_on_host(self, name: str) -> bool:
        return any(
            seen.call.blocks[view.block].device == "cpu" != device_of(seen.call)
            for seen in self.calls
            for view in views_in(seen.values[name])
        )
