"""`flops`."""

from __future__ import annotations

from itertools import permutations

from opgen.model.expr import Expr, Kind
from opgen.model.project import IMPLICIT, Op
from opgen.spec.analysis.expressions import Checker, Scope
from opgen.spec.analysis.fields import Fields
from opgen.spec.diagnostics import Diagnostics, Mistake
from opgen.spec.syntax.expression import parse_expression


def read_flops(fields: Fields, op: Op, scope: Scope, diagnostics: Diagnostics) -> Expr | None:
    if text := fields.text("flops"):
        with diagnostics.collect():
            if op.is_implicit:
                message = f"the ops inside a {IMPLICIT} kernel are counted"
                raise Mistake(fields.at("flops"), message, "remove `flops`")
            expression = parse_expression(text)
            return Checker(expression, scope).expect(expression.tree, Kind.INT, Kind.FLOAT)
    return None


def check_overloads_count_alike(
    ops: list[Op], written: list[Fields], diagnostics: Diagnostics
) -> None:
    """torch's counter tells a formula the arguments of a call, but not its overload."""
    counted = {op.schema.name for op in ops if op.flops}
    namesakes = [pair for pair in zip(ops, written, strict=True) if pair[0].schema.name in counted]
    for (op, fields), (other, _) in permutations(namesakes, 2):
        is_alike = (op.flops, op.rules.inputs) == (other.flops, other.rules.inputs)
        if op.flops and op.schema.looks_like(other.schema) and not is_alike:
            message = f"torch's counter can't tell this op from '{other.schema.full_name}'"
            hint = "give both the same `flops` and input rules, or another name to one"
            diagnostics.error(fields.at("flops"), message, hint)
