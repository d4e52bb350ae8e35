"""`_generated/_ops.py`. Its shape is in ops.py.j2; this supplies the parts."""

from __future__ import annotations

from dataclasses import dataclass, replace

from opgen.emit.python import descriptions, late_imports, text
from opgen.emit.python.expressions import Expressions, needs_helpers
from opgen.emit.python.formulas import needs_lists
from opgen.emit.templating import render
from opgen.lowering import fast_calls
from opgen.lowering.torchscript import is_traced_by_torch, script_alias
from opgen.model import expr as e
from opgen.model import rules as r
from opgen.model.devices import DEVICES
from opgen.model.formula_uses import uses
from opgen.model.project import EXPLICIT, IMPLICIT, WRITER, Kernel, Op, Origin, Project
from opgen.model.schema import Literal


@dataclass(frozen=True)
class _Entry:
    op: Op
    functions: dict[str, list[str]]
    description: str
    schema: str
    twin: list[str]
    tags: str
    kernels: dict[str, str]
    vmap: str
    backend_select: str
    policy: str
    inline: str
    torchscript: list[str]


def module(project: Project, checksum: str, cpp_checksum: str) -> str:
    provenance: dict[str, Literal] = {
        "namespace": project.namespace,
        "abi": project.target.name,
        "spec_file": project.file_name,
        "spec_digest": project.digest,
        "checksum": checksum,
        "python_dir": project.python_dir,
        "include": project.include,
        "cpp_checksum": cpp_checksum,
    }
    fields = {key: text.literal(value) for key, value in provenance.items() if value}
    return render(
        "ops.py",
        project=project,
        wrap=text.wrap,
        imports=imports(project),
        provenance=text.construct("Provenance", [], fields, indent=4),
        op_names=text.strings(map(project.qualified_name, project.registered_ops), indent=5),
        has_traced_cpp=any(_is_traced(op, k) for op in project.ops for k in op.cpp_kernels),
        extensions=late_imports.extensions(project),
        late_imports=late_imports.statements(project),
        entries=[_entry(project, op) for op in project.registered_ops],
    )


def imports(project: Project) -> dict[str, str]:
    """By module of the runtime."""
    ops = project.registered_ops
    nodes = [node for op in ops for f in op.autograd.formulas for node in f.expressions]
    names = {
        "autograd": "autograd_kernel",
        "batching": "decomposing_kernel, vmap_kernel",
        "call": "Call",
        "derivative": "Derivative",
        "description": "ANY, Form, Formula, Group, Op, Parameter",
        "hooks": "AfterImport",
        "kernels": "fake_kernel, python_kernel",
        "library": "Library",
        "memo": "tensor_key, type_key, value_key",
        "provenance": "Provenance",
        "values": "equal",
    }
    if project.target.has_binary:
        names["binary"] = "Binary, routing_key, unbuilt_kernel"
    if any(
        op.rules.axes or op.rules.require or any(map(needs_helpers, op.expressions)) for op in ops
    ):
        names["expressions"] = "Affine, item, power, prod, raised, require, strided_key, wrap_axis"
    if any(map(_needs_plans, ops)):
        names["plans"] = "Dynamic, fill, plan_like"
    if any(op.rules.axes for op in ops):
        names["axes"] = "Axes"
    if any(kernel.is_nondeterministic for op in ops for kernel in op.kernels):
        names["determinism"] = "Nondeterministic"
    if any(op.batching.folds for op in ops):
        names["folding"] = "Fold"
    if any(op.rules.item_groups for op in ops):
        names["items"] = "each_item"
    if any(_has_own_call(kernel) for op in ops for kernel in op.kernels):
        names["kernel_calls"] = "KernelCall, Passing"
    if any(_is_traced(op, kernel) for op in ops for kernel in op.kernels):
        names["traced"] = "traced"
    if any(op.autocast for op in ops):
        names["autocast"] = "Policy, autocast_kernel, casting_first, other_autocast_keys"
    if any(_backend_select(project, op) for op in ops):
        names["backend_select"] = "device_kernel, stable_kernel"
    if any(op.schema.mutated for op in ops):
        names["mutation"] = "compile_through_twin, version_kernel"
        names["overlap"] = "without_overlap"
        names["new_values"] = "call_on_copies, mutating_autograd_kernel"
    if any(
        op.schema.mutated and (op.autograd.formulas or op.fallback or op.variant_of) for op in ops
    ):
        names["old_values"] = "define_old_value"
    if any(descriptions.has_write_shortcut(project, op) for op in ops):
        names["write_shortcut"] = "with_write_shortcut"
    if any(map(needs_lists, nodes)) or any(map(_has_formulas_for_lists, ops)):
        names["lists"] = "add_lists, has_item, incoming_items, metadata_of_items, total, zipped"
    if any(op.autograd.auto or op.fallback for op in ops):
        names["transposes"] = "adjoint, below_transform, droppable, elementwise, transpose_of"
    if any(op.fallback for op in ops):
        names["fallback"] = (
            "gradients_by_reference, or_else, reference_kernel, tangents_by_reference,"
            " trace_reference"
        )
    if any(op.variants for op in ops):
        names["variants"] = "in_place_kernel, out_kernel"
    if any(op.needs_plain_tensors for op in ops):
        names["lazy_bits"] = "resolving_kernel"
    if any(op.autograd.refuses_higher_derivatives for op in ops):
        names["opaque"] = "define_opaque, guarded, opaque"
    if any(isinstance(node, e.TorchCall) and not fast_calls.bind(node) for node in nodes):
        names["torch_calls"] = "call_torch"
    if any(op.is_only_for_effect for op in ops):
        names["private_extras"] = "keep_in_graphs"
    if any(kernel.is_inline for op in ops for kernel in op.kernels):
        names["inline"] = "inline"
    if any(_torchscript(project, op) for op in ops):
        names["torchscript"] = "extend_torchscript"
    return dict(sorted(names.items()))


def _needs_plans(op: Op) -> bool:
    entries = (*op.rules.results.values(), *op.rules.scratch.values())
    branches = (branch for entry in entries for branch in r.branches(entry.rule))
    return op.rules.is_dynamic or any(isinstance(one, r.Like | r.Filled) for one in branches)


def _has_formulas_for_lists(op: Op) -> bool:
    return op.schema.has_tensor_lists and bool(op.autograd.formulas)


def _vmap(op: Op) -> str:
    """A loop's samples are views of one tensor, so a formula can't keep their new values."""
    new_values = {new.name for new in op.autograd.new_values.values()}
    is_read = any(new_values & {*uses(op, formula).tensors} for formula in op.autograd.formulas)
    return "vmap_kernel(op, call=call_on_copies)" if is_read else "vmap_kernel(op)"


def _twin(op: Op) -> list[str]:
    """Its schema, and any tag that makes it needless where torch knows it."""
    tags = [tag for tag in op.tags if tag == op.schema.mutation_tag]
    return list(map(text.literal, [str(op.twin), *tags])) if op.twin else []


def _torchscript(project: Project, op: Op) -> list[str]:
    """The arguments of `extend_torchscript`, if the op needs it."""
    if is_traced_by_torch(project, op):
        return []
    alias = script_alias(project, op)
    return ["library", "op", *([text.literal(str(alias))] if alias else [])]


def _entry(project: Project, op: Op) -> _Entry:
    functions, description = descriptions.describe(project, op)
    for kernel in filter(_has_own_call, op.kernels):
        functions[f"{_passing(op, kernel)}(call: Passing)"] = [_passes(kernel)]
    inline = [kernel.key for kernel in op.kernels if kernel.is_inline]
    return _Entry(
        op,
        functions,
        description,
        text.literal(str(op.schema.with_named_aliases())),
        _twin(op),
        text.strings(op.tags),
        _kernels(project, op),
        _vmap(op),
        _backend_select(project, op),
        descriptions.policy(op.autocast) if op.autocast else "",
        text.strings(inline) if inline else "",
        _torchscript(project, op),
    )


def _is_traced(op: Op, kernel: Kernel) -> bool:
    if kernel.origin is Origin.VARIANT:
        return False  # its code is the runtime's, which the checksum covers
    return kernel.key in (IMPLICIT, "Meta") or (kernel.key == EXPLICIT and not op.has_derived_fake)


def _has_own_call(kernel: Kernel) -> bool:
    return kernel.origin is Origin.PYTHON and not kernel.takes_the_schema


def _passing(op: Op, kernel: Kernel) -> str:
    return f"_to{kernel.key}_{op.schema.flat_name}"


def _passes(kernel: Kernel) -> str:
    python, arguments = Expressions(), []
    for passed in kernel.arguments:
        expr = passed.expr
        # An output that its rule makes None is passed as that.
        code = python.code(
            replace(expr, may_be_none=True) if isinstance(expr, e.ValueRef) else expr
        )
        arguments.append(text.keyword_argument(passed.keyword, code) if passed.keyword else code)
    return python.statement("passes", *arguments)


def _kernels(project: Project, op: Op) -> dict[str, str]:
    kernels = {}
    is_sole = not op.kernel(EXPLICIT) and not op.variant_of  # so an unbuilt one must say so
    for kernel in op.kernels:
        if kernel not in op.cpp_kernels:
            code = _python_kernel(project, op, kernel)
            code = f"traced({code})" if _is_traced(op, kernel) else code
            if op.schema.mutated and kernel.key != "Meta" and kernel.origin is not Origin.VARIANT:
                code = f"without_overlap(op, {code})"
            kernels[kernel.key] = code
        elif is_sole and kernel.key in DEVICES and DEVICES[kernel.key].macro:
            kernels[kernel.key] = f"unbuilt_kernel(op, {text.literal(kernel.key)})"
    return kernels


def _python_kernel(project: Project, op: Op, kernel: Kernel) -> str:
    if kernel.origin is Origin.REFERENCE:
        return f"reference_kernel(op, warns={op.has_dispatch})"
    if kernel.origin is Origin.VARIANT:
        base = next(one for one in project.ops if one.schema is op.variant_of)
        arguments = ["op", f'library.ops["{base.schema.full_name}"]']
        if kernel.target == "inplace":
            return text.construct("in_place_kernel", arguments, {})
        writer = base.variants.get(WRITER)
        fields = {"writer": writer and text.literal(writer.schema.name)}
        return text.construct("out_kernel", [*arguments, "library"], fields)
    arguments = ["op", text.literal(kernel.key), text.literal(kernel.target)]
    if _has_own_call(kernel):
        picks = {"picks": kernel.picks}
        arguments.append(text.construct("KernelCall", [_passing(op, kernel)], picks))
    return text.construct("python_kernel", arguments, {})


def _backend_select(project: Project, op: Op) -> str:
    if project.target.uses_stable_abi and op.cpp_kernels:
        return f"stable_kernel(op, {text.strings(kernel.key for kernel in op.cpp_kernels)})"
    return "" if op.schema.always_has_tensor or op.is_implicit else "device_kernel(op)"
