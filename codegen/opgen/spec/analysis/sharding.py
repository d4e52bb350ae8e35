"""`shardable`, and the other keys that let a DTensor stay sharded along a dim."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from opgen.model import expr as e
from opgen.model import rules as r
from opgen.model.expr import Expr, Kind
from opgen.model.project import IMPLICIT, Op, Rules
from opgen.model.testing import BATCH
from opgen.spec.analysis.fields import Fields
from opgen.spec.analysis.names import dims_by_spelling, spelling_of
from opgen.spec.diagnostics import Diagnostics, suggest


def read_shardable(
    fields: Fields, op: Op, is_complete: bool, diagnostics: Diagnostics
) -> dict[str, bool]:
    dims = dims_by_spelling(op.rules)
    batchable = {dims.get(spelling_of(text)) for text in fields.texts("batchable")}
    claims = {name: False for name in op.rules.dims if name in batchable or is_pointwise(op)}
    listed = fields.texts("shardable") if is_complete else []
    for text in listed:
        spelling = spelling_of(text)
        if spelling not in dims:
            message = f"'{spelling}' is not a dim of any input"
            diagnostics.error(text.position, message, suggest(spelling, dims))
            continue
        claims[dims[spelling]] = True
        if why := why_never_split(op, dims[spelling]):
            message = f"{spelling} is never split, since {why}"
            diagnostics.warn(text.position, message, "remove this name")
    return {name: sums for name, sums in claims.items() if not why_never_split(op, name)}


def is_pointwise(op: Op) -> bool:
    """The tag counts only if every tensor has a rule, which says where its dims are."""
    return "pointwise" in op.tags and len(op.rules.inputs) == len(op.schema.tensor_arguments)


def why_never_split(op: Op, dim: str) -> str:
    if obstacle := _obstacle(op):
        return obstacle
    return "a rule, condition or call reads its size" if dim in _sizes_read(op) else ""


def _obstacle(op: Op) -> str:
    if op.is_implicit:
        return f"the ops inside a {IMPLICIT} kernel decide"
    if op.is_random:
        return "the op is random"
    if op.has_data_dependent_shape:
        return "a result's length depends on the data"
    made = filter(op.schema.may_be_fresh, op.schema.returns)
    return "" if all(one.name in op.rules.results for one in made) else "a return has no rule"


def _sizes_read(op: Op) -> Iterator[str]:
    """The dims whose size something computes with. A shard would give it another number."""
    rules = op.rules_with_unavoidable_conditions
    for entry in (*rules.inputs.values(), *rules.results.values(), *rules.scratch.values()):
        axes = [id(axis) for form in r.forms(entry.rule) for axis in form.axes]
        for expr in r.expressions(entry.rule):
            yield from _reads(expr, rules, is_copied=id(expr) in axes)
    passed = (argument.expr for kernel in op.kernels for argument in kernel.arguments)
    for expr in (*(condition.expr for condition in rules.require), *passed):
        yield from _reads(expr, rules)


def _reads(expr: Expr, rules: Rules, is_copied: bool = False) -> Iterator[str]:
    """`is_copied` if the value just becomes dims of a tensor, as `S[1:]` does in `T[*S[1:]]`."""
    match expr:
        case e.Length(sequence=e.Variable() | e.Property()):
            pass  # every shard has the same rank
        case e.Variable():
            if not is_copied:
                yield expr.name
        case e.Item(sequence=e.Property(name="shape") as shape, index=e.Constant(value=int(index))):
            for form in _forms_of(shape.tensor, rules):
                before = form.axes[: index + 1] if index >= 0 else form.axes[index:]
                if before and all(map(r.is_single, before)):
                    yield from _names([before[-1] if index >= 0 else before[0]])
                else:  # a group of dims leaves it open which one this is
                    yield from _names(form.axes)
        case e.Property(name="shape" | "numel"):
            yield from _names(axis for form in _forms_of(expr.tensor, rules) for axis in form.axes)
        case e.Item() | e.Slice():
            for child in expr.children():
                yield from _reads(child, rules, is_copied and child is expr.sequence)
        case _:
            for child in expr.children():
                yield from _reads(child, rules, is_copied and isinstance(expr, e.Joined))


def _forms_of(tensor: Expr, rules: Rules) -> Iterator[r.Form]:
    for node in tensor.walk():
        if isinstance(node, e.ValueRef) and (entry := rules.get(node.name)):
            for leaf in r.leaves(entry.rule):
                if isinstance(leaf, r.Like):
                    yield from _forms_of(e.ValueRef(Kind.TENSOR, leaf.name), rules)
                elif isinstance(leaf, r.Form):
                    yield leaf


def _names(axes: Iterable[r.Axis]) -> Iterator[str]:
    for axis in axes:
        if isinstance(axis, Expr):
            yield from (node.name for node in axis.walk() if isinstance(node, e.Variable))
        elif axis == r.Batch():
            yield BATCH
