"""An op's `check`, which raises unless a call keeps the rules, and its `dims`."""

from __future__ import annotations

from collections.abc import Iterable

from opgen.emit.python import text
from opgen.emit.python.matches import Matches
from opgen.emit.python.results import SizeChecks
from opgen.emit.python.rules import Context, Rules
from opgen.lowering import steps as s
from opgen.model import expr as e
from opgen.model.rules import Condition


def check(rules: Rules) -> str:
    scope, matches = rules.scope, Matches(rules.context)
    conditions = _conditions(rules, rules.steps.require)
    body = [
        *_arguments(rules),
        *matches.start(),
        *matches.lines(rules.matching.first),
        *conditions,
        *matches.lines(rules.matching.second),
        *SizeChecks(rules.context).lines((*rules.steps.results, *rules.steps.scratch)),
        *_broadcast(rules),
        f"return {text.one_or_several(rules.checked(scope.value))}",
    ]
    options = [f"{scope.local('expands')}=True"] if _may_leave_unexpanded(rules) else []
    return text.function(scope.function("check"), [*scope.arguments, *options], body)


def _may_leave_unexpanded(rules: Rules) -> bool:
    """A call on DTensors is checked as a whole, but only its local parts are expanded."""
    return bool(rules.broadcast and rules.op.shardable)


def dims(rules: Rules) -> str:
    """Formulas and counts of flops read the variables of a call that has already passed."""
    scope, matches = rules.scope, Matches(rules.context, checks=False)
    body = [*matches.start(), *matches.lines((*rules.matching.first, *rules.matching.second))]
    body.append(f"return {text.several(scope.values(rules.variables))}")
    return text.function(scope.function("dims"), scope.arguments, body)


def call_of_dims(rules: Rules) -> str:
    """The statement that gives every variable its value."""
    scope = rules.scope
    call = text.call(scope.function("dims"), *scope.arguments)
    return f"{text.several(scope.values(rules.variables))} = {call}"


def _arguments(rules: Rules) -> list[str]:
    """Where it is quick to see that nothing is wrong, `check_arguments` only words the error."""
    scope, schema, device = rules.scope, rules.op.schema, rules.device
    call = scope.call("check_arguments", *scope.arguments)
    tensors = schema.tensor_arguments
    is_simple = all(one.is_tensor and one.name not in rules.op.rules.host_ok for one in tensors)
    required = scope.values(one.name for one in tensors if not one.is_optional)
    if not is_simple or not required:
        return [f"{device} = {call}"]
    first, *others = required
    faults = [f"{name} is None" for name in others]
    for argument in schema.arguments:
        name = scope.value(argument.name)
        if argument.is_tensor and name != first:
            fault = f"{name}.device != {device}"
        elif argument.required_length:
            fault = f"len({name}) != {argument.required_length}"
        else:
            continue
        faults.append(f"({name} is not None and {fault})" if argument.is_optional else fault)
    refusal = text.branch(text.any_of([f"{device} is None", *faults]), [f"{call}  # raises"])
    return [f"{device} = None if {first} is None else {first}.device", *refusal]


def _conditions(rules: Rules, steps: Iterable[s.Step]) -> list[str]:
    python, lines = rules.context.python, []
    for step in steps:
        match step:
            case s.Evaluate():
                lines.append(python.code(step.expr))
            case s.Branch():
                lines += text.branch(python.code(step.test), _conditions(rules, step.then))
            case s.Require(condition=condition):
                error = rules.scope.call("unmet", *words_for(rules.context, condition))
                lines += text.branch(f"not holds({python.code(step.part)})", [f"raise {error}"])
    return lines


def words_for(context: Context, condition: Condition) -> list[str]:
    """What an error says of a condition: its text, the values in it, and its message."""
    mentioned = {one.name: context.spell(one.name) for one in e.mentions(condition.expr)}
    if e.reads_capability(condition.expr):
        mentioned["capability()"] = context.python.code(e.Capability(e.Kind.INT))
    words = [text.literal(condition.text), text.mapping(mentioned) or "{}"]
    return words + ([text.literal(condition.message)] if condition.message else [])


def _broadcast(rules: Rules) -> list[str]:
    scope, lines = rules.scope, []
    for name in rules.broadcast:
        rank = rules.matching.core_ranks[name]
        core = scope.local("core_ranks") if rank is None else str(rank)
        call = scope.call("expanded", text.literal(name), scope.value(name), rules.batch, core)
        lines.append(call if rules.op.values[name].is_mutated else f"{scope.value(name)} = {call}")
    # A condition may look at what has just changed.
    again = (
        step
        for step in rules.steps.require
        if isinstance(step, s.Require)
        if any(one.name in rules.broadcast for one in e.mentions(step.part))
    )
    test = scope.local("is_broadcast")
    if _may_leave_unexpanded(rules):
        test += f" and {scope.local('expands')}"
    return text.branch(test, lines + _conditions(rules, again))
