"""`batchable`, and the `pointwise` tag: the dims that vmap may fold its batch into."""

from __future__ import annotations

from opgen.model import expr as e
from opgen.model import rules as r
from opgen.model.expr import Kind
from opgen.model.project import Batching, Fold, Op, Rules
from opgen.model.schema import Schema
from opgen.model.testing import BATCH
from opgen.spec.analysis.fields import Fields
from opgen.spec.analysis.names import dims_by_spelling, spelling_of
from opgen.spec.analysis.sharding import is_pointwise, why_never_split
from opgen.spec.diagnostics import Diagnostics, suggest

_IS_COMPUTED_WITH = "a rule or condition computes with it"


def read_batching(fields: Fields, op: Op, is_complete: bool, diagnostics: Diagnostics) -> Batching:
    rules = op.rules_with_unavoidable_conditions
    dims, ranks = dims_by_spelling(rules), core_ranks(op.schema, rules)
    claims_batch = is_pointwise(op)
    folds = {}
    independent = []
    listed = fields.texts("batchable") if is_complete else []
    for text in listed:
        name = spelling_of(text)
        if name != BATCH and name not in dims:
            message = f"'{name}' is not a dim of any input"
            diagnostics.error(text.position, message, suggest(name, dims))
            continue
        claims_batch |= name == BATCH
        independent.append(dims.get(name, BATCH))
        found = ranks if name == BATCH else _fold(name, op.schema, rules)
        if isinstance(found, Fold):
            folds[name] = found
        elif isinstance(found, str) and not (op.is_existing or op.testing.is_batch_invariant):
            message = f"vmap can't fold its batch into {name}, since {found}"
            diagnostics.warn(text.position, message, _advice(op, dims.get(name), found))
    if is_pointwise(op):
        independent += rules.dims
    ranks = ranks if claims_batch and not isinstance(ranks, str) else {}
    return Batching(tuple(folds.values()), ranks, tuple(dict.fromkeys(independent)))


def _advice(op: Op, dim: str | None, why: str) -> str:
    advice = "it loops instead; remove this name"
    if dim and not why_never_split(op, dim):
        return f"{advice}, or list it under `shardable`"
    if why == _IS_COMPUTED_WITH:
        bare = f"*{dim}" if op.rules.variables[str(dim)] is Kind.INTS else dim
        return f"{advice}, or write only a bare `{bare}` in rules, and reshape outside the op"
    return advice


def _obstacle(schema: Schema, rules: Rules) -> str:
    """What keeps vmap from folding any dim."""
    if schema.mutated:
        return "the op mutates"
    if len(rules.results) != len(schema.returns):
        return "a return has no rule"
    if rules.is_dynamic:
        return "a result's length depends on the data"
    if _reads_layout(rules):
        return "a rule or condition reads a tensor's shape or strides"
    return ""


def _obstacle_to_a_new_dim(schema: Schema, rules: Rules) -> str:
    """One more dim shifts an axis, which would then mean something else to a check."""
    axes = (node.argument.name for node in rules.expressions if isinstance(node, e.WrappedAxis))
    reasons = (f"a rule or condition reads the axis '{name}'" for name in axes)
    return _obstacle(schema, rules) or next(reasons, "")


def _reads_layout(rules: Rules) -> bool:
    """Whether a check looks at a tensor as a whole, which folding would change."""
    return any(
        isinstance(node, e.Property) and node.name not in ("dtype", "device", *e.DEVICE_TESTS)
        for node in rules.expressions
    )


def forms_of(name: str, rules: Rules) -> list[r.Form] | None:
    """All that a tensor may have, with `like` followed. None if some rule is lacking."""
    entry = rules.get(name)
    if entry is None:
        return None
    found: list[r.Form] = []
    for leaf in r.leaves(entry.rule):
        if isinstance(leaf, r.Form):
            found.append(leaf)
        elif isinstance(leaf, r.Like):
            if (source := forms_of(leaf.name, rules)) is None:
                return None
            found += source
    return found


def _position(dim: e.Variable, form: r.Form) -> int | None:
    """A dim's index in a form. It is negative if a varying number of dims comes first."""
    if form.axes.count(dim) != 1:
        return None
    index = form.axes.index(dim)
    if all(map(r.is_single, form.axes[:index])):
        return index
    is_fixed = dim.kind is Kind.INT and all(map(r.is_single, form.axes[index + 1 :]))
    return index - len(form.axes) if is_fixed else None


def _fold(name: str, schema: Schema, rules: Rules) -> Fold | str:
    """How vmap folds its batch into a dim, or the reason that it can't."""
    dim = e.Variable(rules.variables[name], name)
    is_group = dim.kind is Kind.INTS
    why = _obstacle_to_a_new_dim(schema, rules) if is_group else _obstacle(schema, rules)
    if why:
        return why
    if dim in rules.expressions:
        return _IS_COMPUTED_WITH
    places: dict[str, int] = {}
    for value in schema.values.values():
        forms = forms_of(value.name, rules) or []
        if value in schema.arguments and not any(dim in form.axes for form in forms):
            continue
        positions = {_position(dim, form) for form in forms}
        position = positions.pop() if len(positions) == 1 else None
        if value.is_list:
            return f"'{value.name}' is a list"
        if position is None:
            return f"'{value.name}' doesn't have it once, at a fixed place"
        places[value.name] = position
    results = tuple(places.pop(result.name) for result in schema.returns)
    return Fold(name, places, results, is_group)


def core_ranks(schema: Schema, rules: Rules) -> dict[str, int] | str:
    """How many dims follow each input's `...`, or why vmap can't fold its batch into that."""
    if BATCH not in rules.dims:
        return "only the items of a list have it" if rules.item_shape else "no input has it"
    if why := _obstacle_to_a_new_dim(schema, rules):
        return why
    ranks: dict[str, int] = {}
    for value in schema.values.values():
        forms = forms_of(value.name, rules) or []
        if value in schema.arguments and not any(form.broadcasts for form in forms):
            continue
        if value.is_list:
            return f"'{value.name}' is a list"
        if not forms or not all(form.broadcasts for form in forms):
            return f"'{value.name}' doesn't always have it"
        if value in schema.arguments:
            counts = {len(form.axes) - 1 for form in forms}
            if len(counts) > 1 or not all(r.is_single(a) for form in forms for a in form.axes[1:]):
                return f"the number of dims after it varies in '{value.name}'"
            ranks[value.name] = counts.pop()
    return ranks
