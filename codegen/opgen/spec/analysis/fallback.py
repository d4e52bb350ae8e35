"""`fallback`, and the kernel that it adds."""

from __future__ import annotations

from dataclasses import replace

from opgen.model.kernels import Kernel, Origin
from opgen.model.project import EXPLICIT, FALLBACKS, IMPLICIT, Op
from opgen.model.schema import Schema
from opgen.model.targets import Target
from opgen.spec.analysis.dispatch import is_random
from opgen.spec.analysis.fields import Fields
from opgen.spec.diagnostics import Diagnostics


def read_fallback(fields: Fields, schema: Schema, diagnostics: Diagnostics) -> frozenset[str]:
    listed = {text.value: text for text in fields.texts("fallback")}
    is_all = fields.text("fallback") is not None and fields.flag("fallback")
    kinds = set(FALLBACKS if is_all else listed)
    if kinds and "reference" not in fields and "reference" not in fields.malformed:
        hint = "add `reference: package.module:fn`, the op in plain torch"
        diagnostics.error(fields.at("fallback"), "there is no `reference` to fall back on", hint)
    if is_random(fields, schema):
        kinds.discard("derivatives")
        if "derivatives" in listed:
            message = "the reference of a random op would draw other numbers than its kernel did"
            diagnostics.error(listed["derivatives"].position, message, "write formulas instead")
    return frozenset(kinds)


def with_reference_kernel(op: Op, target: Target, fields: Fields, diagnostics: Diagnostics) -> Op:
    if op.fallback and op.is_implicit:
        message = f"a {IMPLICIT} kernel already serves every device and every derivative"
        diagnostics.error(fields.at("fallback"), message, "remove `fallback`")
    elif "devices" in op.fallback and op.kernel(EXPLICIT):
        message = f"the {EXPLICIT} kernel already serves every device"
        diagnostics.error(fields.at("fallback"), message, "write `fallback: [derivatives]`")
    elif "devices" in op.fallback:
        kept = [k for k in op.kernels if target.has_binary or k not in op.cpp_kernels]
        kept.append(Kernel(EXPLICIT, Origin.REFERENCE, op.reference or "", is_fallback=True))
        return replace(op, kernels=tuple(kept), has_dispatch=bool(op.kernels))
    return op
