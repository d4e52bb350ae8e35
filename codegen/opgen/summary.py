"""What `opgen check` says that each op has and lacks."""

from __future__ import annotations

from pathlib import Path

from opgen.emit.cpp.kernels import unfilled_stub
from opgen.model.project import EXPLICIT, IMPLICIT, Kernel, Op, Origin, Project
from opgen.table import format_table

_SHORT_KEYS = {IMPLICIT: "composite", EXPLICIT: "any device"}


def summarize(project: Project, root: Path) -> str:
    rows = [["op", "kernels", "autocast", "derivatives", "tangents", "compile", "vmap"]]
    for op in project.ops:
        autograd = op.autograd
        rows.append(
            [
                op.schema.full_name,
                ", ".join(_kernel(op, kernel, root) for kernel in op.kernels),
                op.autocast.policy.replace("none", "by argument") if op.autocast else "none",
                _coverage(op, autograd.covered_by_derivatives),
                _coverage(op, autograd.covered_by_tangents),
                _compile(op),
                _vmap(op),
            ]
        )
    return format_table(rows)


def _kernel(op: Op, kernel: Kernel, root: Path) -> str:
    name = _SHORT_KEYS.get(kernel.key, kernel.key)
    if unfilled_stub(op, kernel, root):
        return f"{name} (stub)"
    return name + " (Python)" * (kernel.origin is Origin.PYTHON)


def _coverage(op: Op, covered: tuple[str, ...]) -> str:
    if op.is_implicit:
        return "traced"
    if not op.autograd.inputs or not (op.autograd.results or op.schema.mutated):
        return "n/a"
    missing = [name for name in op.autograd.inputs if name not in covered]
    if not covered:
        return "missing"
    return f"missing {', '.join(missing)}" if missing else "yes"


def _compile(op: Op) -> str:
    if not op.can_be_traced:
        return "needs result rules"
    return "yes" if "pt2_compliant_tag" in op.tags or op.is_implicit else "no: returns an alias"


def _vmap(op: Op) -> str:
    if op.is_implicit:
        return "traced"
    if op.has_data_dependent_shape:
        return "n/a"
    dims = ["..."] * bool(op.batching.core_ranks) + [fold.dim for fold in op.batching.folds]
    return f"folds {', '.join(dims)}" if dims else "loops"
