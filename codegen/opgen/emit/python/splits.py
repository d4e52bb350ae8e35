"""The function that names the dims of a call's tensors, so that DTensor can split it."""

from __future__ import annotations

from dataclasses import dataclass, replace

from opgen.emit.python import text
from opgen.emit.python.matches import Matches
from opgen.emit.python.results import Plans
from opgen.emit.python.rules import Context, Rules
from opgen.lowering import steps as s
from opgen.lowering.matching import MatchTensor
from opgen.model import expr as e
from opgen.model import rules as r


def name_dims(rules: Rules) -> str:
    scope, matching, names = rules.scope, rules.matching, rules.scope.local("names")
    matches = Matches(rules.context, checks=False, needs_batch=True, after_fit=_argument)
    options = [f"{scope.local('expands')}=False"] if rules.broadcast else []
    body = [
        text.call(scope.function("check"), *scope.arguments, *options),
        f"{names} = {scope.call('DimNames')}",
        *matches.start(),
        *matches.lines((*matching.first, *matching.second)),
        *([f"{names}.batch = {rules.batch}"] if matching.core_ranks else []),
        *_Results(rules.context).lines((*rules.steps.results, *rules.steps.scratch)),
        f"return {names}",
    ]
    return text.function(scope.function("name_dims"), scope.arguments, body)


def _argument(
    context: Context, label: str, tensor: str, line: MatchTensor, form: r.Form
) -> list[str]:
    if not line.is_final:
        return []
    names = context.rules.scope.local("names")
    return [text.call(f"{names}.argument", label, tensor, _axes(context, form))]


@dataclass(frozen=True)
class _Results(Plans):
    def plan(self, step: s.Plan) -> list[str]:
        names, label = self.context.rules.scope.local("names"), self.context.label(step.name)
        match rule := step.rule:
            case r.Like():
                source = [text.literal(rule.name), self.source(rule.name)]
                return [text.call(f"{names}.result_like", label, *source)]
            case r.Form():
                axes = _axes(self.context, rule)
                return [text.call(f"{names}.result", label, axes, *self.arrangement(rule))]
        return []


def _axes(context: Context, form: r.Form) -> str:
    """A shardable dim has its name there, in place of its size."""
    shardable, group = context.rules.op.shardable, context.group

    def spell(name: str) -> str:
        if name not in shardable:
            return context.spell(name)
        item = [context.index] if group and name in group.variables else []
        return f"named({', '.join([text.literal(name), context.spell(name), *item])})"

    def code(axis: r.Axis) -> str:
        if isinstance(axis, r.Batch):
            return "..."
        if not isinstance(axis, e.Expr) or isinstance(axis, e.Affine):
            return "None"
        return replace(context.python, spell=spell).spread(axis)

    return text.listed(map(code, form.axes))
