"""The names by which formulas know what a mutating op leaves in its arguments."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from opgen.model.schema import Schema, Value


@dataclass(frozen=True)
class NewValues:
    by_argument: Mapping[str, Value]
    returned: Mapping[str, Value]  # by the name of a return that is one

    @property
    def by_name(self) -> dict[str, Value]:
        return {new.name: new for new in self.by_argument.values()}

    def argument_of(self, name: str) -> str:
        """The argument whose new value has this name. Any other name comes back unchanged."""
        return next((old for old, new in self.by_argument.items() if new.name == name), name)

    def spellings(self, name: str) -> list[str]:
        """What may follow `grad_`, for a result or a new value."""
        return [
            self.argument_of(name),
            *(n for n, new in self.returned.items() if new.name == name),
        ]


def new_values_of(schema: Schema, taken: set[str]) -> NewValues:
    returns = {
        result.name: source
        for result in schema.returns
        if result.is_mutated and (source := schema.source_of(result)) and source.is_mutated
    }
    by_argument = {}
    for argument in schema.mutated:
        name = f"{argument.name}_new"
        while name in taken:
            name += "_"
        taken = taken | {name}
        is_made = any(
            source is argument and schema.may_be_fresh(schema.values[result])
            for result, source in returns.items()
        )
        type_ = argument.required_type if is_made else argument.type
        by_argument[argument.name] = Value(name, type_, name)
    return NewValues(by_argument, {name: by_argument[one.name] for name, one in returns.items()})
