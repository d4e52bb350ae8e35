"""`autocast`."""

from __future__ import annotations

from opgen.model.dtypes import CASTABLE, LOWER_PRECISION
from opgen.model.expr import Constant, ValueRef
from opgen.model.project import Autocast, Rules
from opgen.model.schema import Schema
from opgen.spec import keys
from opgen.spec.analysis.dtypes import dtype_sources, possible_dtypes
from opgen.spec.analysis.fields import Fields, read_fields
from opgen.spec.analysis.signature import find_value, split_names
from opgen.spec.diagnostics import Diagnostics, Mistake

_LOWER = set(LOWER_PRECISION)


def read_autocast(
    fields: Fields, schema: Schema, rules: Rules, diagnostics: Diagnostics
) -> Autocast | None:
    table = fields.table("autocast")
    options = read_fields(table, keys.AUTOCAST, diagnostics) if table else Fields(fields.position)
    policy = options.word("policy", fields.word("autocast", "none"))

    # A mutated tensor is never cast, so those that must have its dtype can't be either.
    pinned = {source for tensor in schema.mutated for source in dtype_sources(tensor.name, rules)}
    casts = {
        name: "none" if dtype_sources(name, rules) & pinned else _fit(policy, name, rules)
        for name in (argument.name for argument in schema.tensor_arguments)
    }
    for key, text in options.pairs("args"):
        for name in split_names(key):
            with diagnostics.collect():
                argument = find_value(name, schema.tensor_arguments, "a tensor argument")
                if argument.is_mutated and text.value != "none":
                    message = f"'{argument.name}' is mutated, so it is never cast"
                    raise Mistake(name.position, message, "remove this line")
                casts[argument.name] = text.value

    for tensor, cast in casts.items():
        allowed = possible_dtypes(tensor, rules)
        needed = {"fp32": {"float32"}, "lower_precision": _LOWER}.get(cast)
        if allowed and needed and not allowed & needed:
            message = f"`{cast}` casts '{tensor}' to a dtype that its rule refuses"
            hint = f"add {' and '.join(sorted(needed))} to `dtypes`, or choose another policy"
            diagnostics.error(fields.at("autocast"), message, hint)
            break

    output = None
    if source := options.text("output"):
        with diagnostics.collect():
            tensors = [argument for argument in schema.arguments if argument.is_tensor]
            output = find_value(source, tensors, "a single tensor argument").name
    if output is None and set(casts.values()) <= {"none"}:
        return None
    restored = _restored(output, schema, rules) if output else ()
    sources = {source for name in restored for source in dtype_sources(name, rules)}
    chosen_by = sorted(source.name for source in sources if isinstance(source, ValueRef))
    return Autocast(policy, casts, output, restored, tuple(chosen_by))


def _fit(policy: str, name: str, rules: Rules) -> str:
    """A rule that fixes the precision, as for coordinates, overrides the op's policy."""
    allowed = possible_dtypes(name, rules)
    if policy == "none" or allowed is None:
        return policy
    if not allowed & set(CASTABLE):
        return "none"
    is_fixed = all(isinstance(source, Constant) for source in dtype_sources(name, rules))
    if is_fixed and "float32" not in allowed:
        return "none"
    others = [possible_dtypes(other, rules) for other in rules.inputs if other != name]
    is_beside_lower = any(other is None or other & _LOWER for other in others)
    return "fp32" if not allowed & _LOWER and (is_fixed or is_beside_lower) else policy


def _restored(output: str, schema: Schema, rules: Rules) -> tuple[str, ...]:
    """A result with a dtype of its own, such as a float32 `lse` beside a `T`, keeps it."""
    results = [result.name for result in schema.fresh_returns if result.holds_tensors]
    sources = dtype_sources(output, rules)
    alike = [name for name in results if dtype_sources(name, rules) & sources]
    return tuple(alike or results)
