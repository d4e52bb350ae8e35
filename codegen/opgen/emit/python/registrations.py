"""`_generated/_ops.py`. Its shape is in ops.py.j2 and op.py.j2; this supplies the parts."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from opgen.emit.python import descriptions, kernel_lists, kernels, late_imports, text
from opgen.emit.python.autograd import has_node
from opgen.emit.python.functions import differentiates_reference, functions_of, python_kernels
from opgen.emit.python.imports import imports_of, names_in
from opgen.emit.python.rules import Rules
from opgen.emit.python.scopes import ModuleScope, OpScope
from opgen.emit.templating import render
from opgen.lowering.formulas import adjoint_callees
from opgen.lowering.torchscript import is_traced_by_torch, script_alias
from opgen.model.devices import DEVICES
from opgen.model.kernels import Kernel, Origin
from opgen.model.project import EXPLICIT, IMPLICIT, WRITER, Op, Project
from opgen.model.schema import Literal


class Module(NamedTuple):
    text: str
    runtime: list[str]  # the modules of it that the text imports


def module(project: Project, checksum: str, cpp_checksum: str) -> Module:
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
    scope, ops, callees = ModuleScope(project), project.registered_ops, adjoint_callees(project)
    body = render(
        "python/ops.py",
        project=project,
        wrap=text.wrap,
        provenance=text.construct("Provenance", [], fields, indent=4),
        op_names=text.strings(map(project.qualified_name, ops), indent=5),
        has_opaque=any(op.autograd.refuses_higher_derivatives for op in ops),
        has_lists=project.has_lists,
        has_old_values=any(map(_may_keep_old_values, ops)),
        has_traced_cpp=any(_is_traced(op, k) for op in project.ops for k in op.cpp_kernels),
        entries=[_entry(scope.of(name), name in callees) for name in _in_order(project)],
        extensions=late_imports.extensions(project),
        late_imports=late_imports.statements(project),
    )
    used: set[str] = set()
    for part in body.split("\n\n\n"):  # a function at a time, which bounds the memory
        used |= names_in(part)
    imports = imports_of(used)
    head = render(
        "python/ops_head.py",
        project=project,
        wrap=text.wrap,
        imports=imports,
        needs_math="math" in used,
    )
    return Module(head + body, list(imports))


def _in_order(project: Project) -> Iterator[str]:
    """A variant's kernel names its op, and the op that writes to its buffers."""
    for op in project.ops:
        variants = sorted(op.variants, key=lambda kind: kind != WRITER)
        yield from (one.schema.full_name for one in (op, *map(op.variants.__getitem__, variants)))


def _may_keep_old_values(op: Op) -> bool:
    return bool(op.schema.mutated and (op.autograd.formulas or op.fallback or op.variant_of))


def _is_traced(op: Op, kernel: Kernel) -> bool:
    if kernel.origin is Origin.VARIANT:
        return False  # its code is the runtime's, which the checksum covers
    return kernel.key in (IMPLICIT, "Meta") or (kernel.key == EXPLICIT and not op.has_derived_fake)


def _entry(scope: OpScope, is_adjoint_callee: bool) -> str:
    project, op, rules = scope.module.project, scope.op, Rules(scope)
    functions = functions_of(rules, is_adjoint_callee)
    names = {job: scope.function(job) for job in functions if job.isidentifier()}
    inline = (kernel for kernel in op.kernels if kernel.is_inline)
    return render(
        "python/op.py",
        op=op,
        name=scope.constant,
        wrap=text.wrap,
        title=text.literal(f"{project.namespace}::{op.schema.public}")[1:-1],
        functions=functions.values(),
        names=names,
        description=descriptions.description(scope, names),
        node=has_node(op) and scope.node,
        user_functions=_user_functions(rules),
        lists=kernel_lists.descriptions(scope),
        schema=text.literal(str(op.schema.registered.with_named_aliases())),
        front=op.schema.flags and scope.front,
        public_schema=text.literal(str(op.schema.public.with_named_aliases())),
        tags=text.strings(op.tags),
        kernels=_kernels(rules),
        unbuilt=_keys_that_may_be_unbuilt(op),
        reference=differentiates_reference(op) and scope.user_function("reference"),
        backend_select=_backend_select(rules),
        policy=descriptions.policy(op.autocast) if op.autocast else "",
        batching=descriptions.batching(op),
        twin=_twin(op),
        inline=text.mapping({one.key: _kernel(rules, one, is_traced=True) for one in inline}),
        torchscript=_torchscript(scope),
        shardable=text.mapping(op.shardable),
    )


def _user_functions(rules: Rules) -> dict[str, list[str]]:
    """The role and the target of each, by its name."""
    op, scope = rules.op, rules.scope
    found = {
        kernels.user_function_of(rules, kernel): (kernel.key, kernel.target)
        for kernel in op.kernels
        if kernel.origin is Origin.PYTHON
    }
    if op.reference and op.calls_reference:
        found[scope.user_function("reference")] = "reference", op.reference
    if op.onnx:
        found[scope.user_function("onnx")] = "ONNX", op.onnx
    return {name: list(map(text.literal, pair)) for name, pair in found.items()}


def _kernels(rules: Rules) -> dict[str, str]:
    """The code for each kernel that is not in C++, by its dispatch key."""
    op = rules.op
    found = {one.key: _kernel(rules, one, _is_traced(op, one)) for one in python_kernels(op)}
    variants = (kernel for kernel in op.kernels if kernel.origin is Origin.VARIANT)
    return found | {kernel.key: _variant_kernel(rules.scope, kernel) for kernel in variants}


def _kernel(rules: Rules, kernel: Kernel, is_traced: bool) -> str:
    """The printed function, inside what is the same for every op."""
    op, scope = rules.op, rules.scope
    code = scope.function(kernels.role_of(kernel.key))
    if not op.is_implicit:
        code = f"as_kernel({code})"
        code = scope.call("as_one_write", code) if op.schema.mutated else code
    if op.schema.mutated and kernel.key != "Meta":
        code = scope.call("without_overlap", code)
    return text.call("traced", code, kernels.user_function_of(rules, kernel)) if is_traced else code


def _variant_kernel(scope: OpScope, kernel: Kernel) -> str:
    assert scope.op.variant_of is not None
    base = scope.module.of(scope.op.variant_of.full_name)
    if kernel.target == "inplace":
        return scope.call("in_place_kernel", base.constant)
    if WRITER not in base.op.variants:
        return scope.call("out_kernel", base.constant)
    writer = scope.module.of(base.op.variants[WRITER].schema.full_name).constant
    return scope.call("out_kernel", base.constant, writer)


def _keys_that_may_be_unbuilt(op: Op) -> list[str]:
    """Such a kernel must say so, unless another one serves its device."""
    if op.kernel(EXPLICIT) or op.variant_of:
        return []
    keys = {one.key for one in op.cpp_kernels} - {one.key for one in python_kernels(op)}
    return [key for key, device in DEVICES.items() if key in keys and device.macro]


def _backend_select(rules: Rules) -> str:
    scope, op, code = rules.scope, rules.op, ""
    if scope.module.project.target.uses_stable_abi and op.cpp_kernels:
        code = text.construct(
            "stable_kernel", [scope.constant], {"is_structured": op.is_structured}
        )
    elif not op.schema.always_has_tensor and not op.is_implicit:
        code = scope.call("device_kernel")
    if not (keys := kernel_lists.mixed_keys(op)):
        return code
    choosers = text.mapping({key: _kernels(rules)[key] for key in keys})
    return scope.call("mixed_kernel", choosers, code or scope.call("device_kernel"))


def _twin(op: Op) -> list[str]:
    """The twin's schema, and any tag that makes it needless where torch knows it."""
    tags = [tag for tag in op.tags if tag == op.schema.mutation_tag]
    return list(map(text.literal, [str(op.twin), *tags])) if op.twin else []


def _torchscript(scope: OpScope) -> list[str]:
    """The arguments of `extend_torchscript`, if the op needs it."""
    if is_traced_by_torch(scope.module.project, scope.op.front):
        return []
    alias = script_alias(scope.module.project, scope.op.front)
    return ["library", scope.front, *([text.literal(str(alias))] if alias else [])]
