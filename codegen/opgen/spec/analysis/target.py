"""What each `abi` can't carry."""

from __future__ import annotations

from opgen.model.project import IMPLICIT, Op
from opgen.model.targets import Target
from opgen.spec.analysis.fields import Fields
from opgen.spec.diagnostics import Diagnostics


def check_kernel_api(target: Target, fields: Fields, diagnostics: Diagnostics) -> None:
    is_aten = fields.word("kernel_api") != "stable" and "kernel_api" not in fields.malformed
    if target.uses_stable_abi and is_aten:
        place = fields.at("kernel_api" if "kernel_api" in fields else "abi")
        hint = "set `kernel_api: stable`, and write the kernels on torch::stable::Tensor"
        diagnostics.error(place, f"`abi: {target.name}` can't carry `kernel_api: aten`", hint)


def check_kernels(target: Target, op: Op, fields: Fields, diagnostics: Diagnostics) -> None:
    keys = [kernel.key for kernel in op.cpp_kernels]
    if keys and not target.has_binary and "dispatch" not in fields.malformed:
        message = f"the {keys[0]} kernel is C++, and `abi: {target.name}` compiles none"
        hint = f"write `dispatch: {{{keys[0]}: 'package.module:fn'}}`, or use `abi: native`"
        if op.reference:
            hint += "; `fallback: true` would leave it out"
        diagnostics.error(fields.at("dispatch"), message, hint)
    for key in keys:
        if target.uses_stable_abi and key in ("Meta", IMPLICIT):
            message = f"a {key} kernel is traced, which the stable ABI can't carry"
            hint = "write it in Python, or use `abi: native`"
            diagnostics.error(fields.at("dispatch"), message, hint)
