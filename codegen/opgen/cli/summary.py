"""What `opgen check` says that each op has and lacks."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from opgen.emit.cpp.fast_path import choose_fast_path
from opgen.emit.cpp.kernels import unfilled_stub
from opgen.lowering.fast_path import why_no_fast_path
from opgen.lowering.instances import instances_of
from opgen.model.expr import Opaque, OpCall
from opgen.model.kernels import Kernel, Origin
from opgen.model.project import EXPLICIT, IMPLICIT, VARIANTS, Op, Project
from opgen.project.steps import compiler_hint
from opgen.verify.table import format_table

Names = tuple[str, ...]
_COLUMNS = (
    "op", "kernels", "autocast", "derivatives", "tangents", "compile", "vmap", "DTensor",
    "fast path",
)  # fmt: skip
_SHORT_KEYS = {IMPLICIT: "composite", EXPLICIT: "any device"}


def summarize(project: Project, root: Path) -> str:
    rows = [list(_COLUMNS)]
    notes = []
    for op in project.ops:
        autograd, fast_path = op.autograd, choose_fast_path(project, op)
        forward = "auto" if autograd.auto else "yes"
        left_out = fast_path.left_out if fast_path else []
        notes += [f"{op.schema.full_name}: {why}, so Python runs it" for why in left_out]
        notes += _notes(op)
        rows.append(
            [
                op.schema.full_name,
                ", ".join(dict.fromkeys(_kernel(op, kernel, root) for kernel in op.kernels)),
                op.autocast.policy.replace("none", "by argument") if op.autocast else "none",
                _coverage(op, autograd.covered_by_derivatives, autograd.by_reference),
                _coverage(
                    op, autograd.covered_by_tangents, autograd.tangents_by_reference, forward
                ),
                _compile(op),
                _vmap(op),
                _sharding(op),
                _fast_path(project, op, is_partial=bool(left_out)),
            ]
        )
    notes += [
        f"{op.schema.full_name}: `existing`, so `opgen test` shows what it has"
        for op in project.existing
    ]
    if project.existing and not project.ops:
        return "\n".join(notes)
    if hint := compiler_hint(project):
        notes.append(hint)
    return "\n\n".join(filter(None, [format_table(rows), _lists(project), "\n".join(notes)]))


def _lists(project: Project) -> str:
    """A row for each kernel that a call may choose, in the order that they are tried."""
    rows = [
        [op.schema.full_name, _SHORT_KEYS.get(one.key, one.key), one.name, _code(one), _when(one)]
        for op in project.ops
        for one in op.kernels
        if one.listing
    ]
    return format_table([["op", "device", "kernel", "code", "runs if"], *rows]) if rows else ""


def _code(kernel: Kernel) -> str:
    count = len(instances_of(kernel))
    language = "C++" if kernel.is_cpp else kernel.origin.value
    return f"{language}, {count} instances" if count > 1 else language


def _when(kernel: Kernel) -> str:
    parts = [
        *(one.text for one in kernel.conditions),
        *(f"{name} is installed" for name in kernel.needs),
    ]
    return "; ".join(parts) or "always"


def _notes(op: Op) -> list[str]:
    opened = {name: None for f in op.autograd.formulas if f.is_open for name in f.targets}
    refused = {} if "derivatives" in op.fallback else dict.fromkeys(_refused_values(op))
    variants = [one.schema.full_name for kind, one in op.variants.items() if kind in VARIANTS]
    notes = []
    if opened:
        notes.append(
            f"the reference stands in where an op in the formula for {', '.join(opened)} lacks"
            " a kernel or a derivative"
        )
    if refused:
        notes.append(
            f"a higher derivative raises, since a formula varies through {', '.join(refused)}."
            " If that non_differentiable value is a constant, use `.detach()`"
        )
    if variants:
        notes.append(f"also {' and '.join(variants)}")
    return [f"{op.schema.full_name}: {note}" for note in notes]


def _refused_values(op: Op) -> Iterator[str]:
    for node in (node for formula in op.autograd.formulas for node in formula.expressions):
        if isinstance(node, Opaque):
            yield node.result.name
        elif isinstance(node, OpCall):
            yield from (f"{name} of {node.callee.full_name}" for name in node.guarded)


def _fast_path(project: Project, op: Op, is_partial: bool) -> str:
    if why := why_no_fast_path(project, op):
        return f"no ({why})"
    return "partly" if is_partial else "yes"


def _kernel(op: Op, kernel: Kernel, root: Path) -> str:
    if kernel.is_fallback:
        return "else reference" if len(op.kernels) > 1 else "reference"
    name = _SHORT_KEYS.get(kernel.key, kernel.key)
    if kernel.listing:
        return f"{name} (list)"
    if unfilled_stub(op, kernel, root):
        return f"{name} (stub)"
    return f"{name} (Python)" if kernel.origin is Origin.PYTHON else name


def _coverage(op: Op, covered: Names, by_reference: Names, whole: str = "yes") -> str:
    if op.is_implicit:
        return "traced"
    if not op.autograd.inputs or not op.autograd.results:
        return "n/a"
    missing = [name for name in op.autograd.inputs if name not in covered]
    if not covered:
        return "missing"
    if len(by_reference) == len(op.autograd.inputs):
        return "reference"
    gaps = []
    if missing:
        gaps.append(f"missing {', '.join(missing)}")
    if by_reference:
        gaps.append(f"reference for {', '.join(by_reference)}")
    return "; ".join(gaps) if gaps else whole


def _compile(op: Op) -> str:
    return f"no: {op.why_not_compiled}" if op.why_not_compiled else "yes"


def _sharding(op: Op) -> str:
    if op.is_implicit:
        return "traced"
    if not op.schema.tensor_arguments:
        return "n/a"
    dims = ("..." if name == op.rules.item_shape else name for name in op.shardable)
    return f"shards {', '.join(dims)}" if op.shardable else "replicates"


def _vmap(op: Op) -> str:
    if op.is_implicit:
        return "traced"
    if op.is_always_dynamic:
        return "n/a"
    dims = ["batch dims"] if op.batching.core_ranks else []
    dims += [fold.dim for fold in op.batching.folds]
    return f"folds {', '.join(dims)}" if dims else "loops"
