"""The function of a dispatch key that has a list of kernels, some of them in Python."""

from __future__ import annotations

from opgen.emit.python import text
from opgen.emit.python.checks import words_for
from opgen.emit.python.kernels import Arguments, role_of, run_of
from opgen.emit.python.parameters import dispatched_parameters
from opgen.emit.python.rules import Context, Rules
from opgen.emit.python.scopes import OpScope
from opgen.model.expr import conjuncts
from opgen.model.kernels import Kernel
from opgen.model.project import Op


def mixed_keys(op: Op) -> list[str]:
    """The keys whose list has kernels in both languages."""
    return [key for key, listed in op.lists.items() if len({one.is_cpp for one in listed}) > 1]


def choosing_kernel(rules: Rules, key: str) -> str:
    scope, arguments, listed = rules.scope, Arguments(rules), rules.op.lists[key]
    parameters, body = dispatched_parameters(scope)
    body += arguments.lines()
    chosen, given = scope.local("chosen"), [rules.device]
    if any(kernel.conditions for kernel in listed):
        given.append(scope.local("unmet_by"))
        body += ["", _unmet_by(Context(rules, renamed=arguments.arranged), listed), ""]
    body.append(f"{chosen} = {text.call(f'{scope.kernel_list(role_of(key))}.choose', *given)}")
    in_python = [kernel for kernel in listed if not kernel.is_cpp]
    if len(in_python) < len(listed):
        others = text.tupled(text.literal(one.name) for one in listed if one.is_cpp)
        body += text.branch(
            f"{chosen} in {others}", ["return NotImplemented  # the binary runs it"]
        )
    for kernel in in_python[:-1]:
        lines = [run_of(rules, kernel), *([] if rules.op.schema.returns else ["return"])]
        body += text.branch(f"{chosen} == {text.literal(kernel.name)}", lines)
    body.append(run_of(rules, in_python[-1]))
    printed = text.function(scope.function(role_of(key)), parameters, body)
    return "\n".join(line.rstrip() for line in printed.split("\n"))


def _unmet_by(context: Context, listed: list[Kernel]) -> str:
    """A function from a kernel's name to the words for the first condition that it fails."""
    scope, body = context.rules.scope, []
    name = scope.local("name")
    for kernel in listed:
        for condition in kernel.conditions:
            # Joined by `and`, since one part may guard the next.
            parts = list(map(context.python.grouped, conjuncts(condition.expr)))
            holds = parts[0] if len(parts) == 1 else f"({' and '.join(parts)})"
            test = f"{name} == {text.literal(kernel.name)} and not {holds}"
            body += text.branch(test, [f"return {text.several(words_for(context, condition))}"])
    return text.function(scope.local("unmet_by"), [name], body)


def descriptions(scope: OpScope) -> dict[str, str]:
    """The code for each KernelList, by its name."""
    found = {}
    for key, listed in scope.op.lists.items():
        needs = {kernel.name: text.strings(kernel.needs) for kernel in listed if kernel.needs}
        in_cpp = [kernel.name for kernel in listed if kernel.is_cpp]
        first = ["library", scope.constant, text.literal(key), text.strings(k.name for k in listed)]
        fields = {"in_cpp": in_cpp and text.strings(in_cpp), "needs": text.mapping(needs)}
        name = scope.kernel_list(role_of(key))
        found[name] = text.construct("KernelList", first, fields, len(name) + 3)
    return found
