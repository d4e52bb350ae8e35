"""The module through which the checks reach an `existing` function. It is never written out."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from opgen.emit.python import checks, descriptions, kernels, text
from opgen.emit.python.imports import imports_of, names_in
from opgen.emit.python.parameters import dispatched_parameters
from opgen.emit.python.rules import Rules
from opgen.emit.python.scopes import ModuleScope
from opgen.model import expr as e
from opgen.model.project import Op, Project


class Module(NamedTuple):
    text: str
    function: str  # the global that must be set to the user's function
    call: str  # takes the schema's arguments, and calls that function
    description: str


def module(project: Project, op: Op) -> Module:
    scope = ModuleScope(replace(project, ops=(op,))).of(op.schema.full_name)
    rules = Rules(scope)
    functions = {
        "check": checks.check(rules),
        "dims": checks.dims(rules),
        "layouts": kernels.layouts(rules),
        "call": _call(rules),
    }
    names = {job: scope.function(job) for job in functions}
    description = f"{scope.constant} = {descriptions.description(scope, names)}"
    body = "\n".join([*functions.values(), description])
    imports = [
        f"from opgen.runtime.python.{source} import {', '.join(used)}"
        for source, used in imports_of(names_in(body)).items()
    ]
    code = "\n".join(["import math", "import torch", *imports, body])
    return Module(code, scope.user_function("existing"), names["call"], scope.constant)


def _call(rules: Rules) -> str:
    scope, kernel = rules.scope, rules.op.kernels[0]
    parameters, body = dispatched_parameters(scope)
    if any(isinstance(node, e.Variable) for node in kernel.expressions):
        body.append(checks.call_of_dims(rules))
    arguments = []
    for passed in kernel.arguments:
        code = rules.context.python.code(passed.expr)
        arguments.append(text.keyword_argument(passed.keyword, code) if passed.keyword else code)
    call = text.call(scope.user_function("existing"), *arguments)
    if kernel.picks:
        call = scope.call("picked", call, *map(str, kernel.picks))
    return text.function(scope.function("call"), parameters, [*body, f"return {call}"])
