"""All the functions that `_ops.py` has for one op."""

from __future__ import annotations

from opgen.emit.python import checks, kernel_lists, kernels, splits, steps, text
from opgen.emit.python.autograd import NodeFunctions, autograd_kernel, has_printed_kernel
from opgen.emit.python.rules import Rules
from opgen.model import expr as e
from opgen.model.kernels import Kernel, Origin
from opgen.model.project import WRITER, Op


def python_kernels(op: Op) -> list[Kernel]:
    """One for each key that has any."""
    found = (one for one in op.kernels if one.origin in (Origin.PYTHON, Origin.REFERENCE))
    return list({kernel.key: kernel for kernel in found}.values())


def differentiates_reference(op: Op) -> bool:
    return bool(op.reference) and "derivatives" in op.fallback


def functions_of(rules: Rules, is_adjoint_callee: bool) -> dict[str, str]:
    """Their text, by the job that ends each one's name, and in the order of a call."""
    op, found = rules.op, {}
    if op.schema.flags:
        found["front"] = kernels.front(rules)
    if has_printed_kernel(rules.scope.module.project, op):
        found["autograd"] = autograd_kernel(rules)
    if op.variant_of is None or python_kernels(op) or op.has_derived_fake:
        found["check"] = checks.check(rules)
    for kernel in python_kernels(op):
        found[kernels.role_of(kernel.key)] = (
            kernel_lists.choosing_kernel(rules, kernel.key)
            if kernel.listing
            else kernels.real_kernel(rules, kernel)
        )
    if op.has_derived_fake:
        found["fake"] = kernels.fake_kernel(rules)
    if not op.is_implicit:
        found |= _derivatives(rules, is_adjoint_callee)
    if differentiates_reference(op):
        found["reference"] = kernels.composite_of(rules, "reference")
    if op.onnx:
        found["onnx"] = kernels.composite_of(rules, "onnx")
    if op.flops:
        found["flops"] = _flops(rules, op.flops)
    if op.shardable:
        found["name_dims"] = splits.name_dims(rules)
    if is_adjoint_callee or WRITER in op.variants or op.rules.is_dynamic:
        found["layouts"] = kernels.layouts(rules)
    formulas = [op.flops, *(formula.expr for formula in op.autograd.formulas)]
    formulas += (one.expr for kernel in op.kernels for one in kernel.conditions)  # for `opgen test`
    if any(map(_has_variable, filter(None, formulas))):
        found["dims"] = checks.dims(rules)
    return found


def _derivatives(rules: Rules, is_adjoint_callee: bool) -> dict[str, str]:
    found, node = {}, NodeFunctions(rules)
    if node.gradients:
        found["backward"] = node.printed()  # after its `forward`
    if tangents := steps.tangents(rules):
        found["tangents"] = tangents
    for index, function in enumerate(steps.step_functions(rules, is_adjoint_callee)):
        found[f"step {index}"] = function
    return found


def _has_variable(expr: e.Expr) -> bool:
    return any(isinstance(node, e.Variable) for node in expr.walk())


def _flops(rules: Rules, count: e.Expr) -> str:
    scope, body = rules.scope, []
    if _has_variable(count):
        body.append(checks.call_of_dims(rules))
    body.append(f"return {rules.context.python.code(count)}")
    return text.function(scope.function("flops"), scope.arguments, body)
