"""Checks that the installed torch has every function that a project's formulas call."""

from __future__ import annotations

from pathlib import Path

from opgen.lowering import fast_calls
from opgen.model import expr as e
from opgen.model.project import Project
from opgen.spec.diagnostics import Diagnostics


def verify_calls(project: Project, spec: Path) -> None:
    calls = [
        (formula, node)
        for op in project.ops
        for formula in op.autograd.formulas
        for node in formula.expressions
        if isinstance(node, e.TorchCall) and node.owner != e.ATTRIBUTE and not fast_calls.bind(node)
    ]
    if not calls:
        return  # without the seconds that importing torch takes
    from opgen.runtime.python.autograd.torch_calls import exists

    diagnostics = Diagnostics()
    for formula, call in calls:
        if not exists(call.path, call.aten_name):
            hint = "a formula can call torch's functions and methods, and the ops of this file"
            diagnostics.error(formula.position, f"this torch has no {call.path}", hint)
    diagnostics.raise_if_any(str(spec), project.texts)
