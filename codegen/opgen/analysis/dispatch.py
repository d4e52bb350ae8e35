"""`dispatch`, `nondeterministic` and `tags`."""

from __future__ import annotations

import re
from dataclasses import replace

from opgen.analysis.fields import Fields, choose
from opgen.analysis.signature import split_names
from opgen.diagnostics import Diagnostics, Mistake
from opgen.model.project import DEVICE_KEYS, DISPATCH_KEYS, IMPLICIT, Kernel, Op, Origin
from opgen.model.schema import Schema
from opgen.syntax.document import Text

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_PYTHON_FUNCTION = re.compile(rf"{_NAME}(\.{_NAME})*:{_NAME}(\.{_NAME})*")
_CPP_FUNCTION = re.compile(rf"(::)?{_NAME}(::{_NAME})*")


def read_kernels(fields: Fields, diagnostics: Diagnostics) -> tuple[Kernel, ...]:
    listed: list[tuple[Text, Kernel]] = []
    for key, target in fields.pairs("dispatch"):
        for name in split_names(key):
            with diagnostics.collect():
                listed.append((name, _mapped_kernel(choose(name, DISPATCH_KEYS).value, target)))
    for name in fields.texts("dispatch"):
        with diagnostics.collect():
            if name.value not in DEVICE_KEYS:
                hint = f"use a mapping: `{name.value}: package.module:function`"
                raise Mistake(name.position, "opgen names only CPU and CUDA kernels", hint)
            listed.append((name, Kernel(name.value, Origin.NAMED_BY_OPGEN)))

    kernels: dict[str, Kernel] = {}
    for name, kernel in listed:
        if kernel.key in kernels:
            diagnostics.error(name.position, f"{kernel.key} has two kernels", "keep one")
        kernels[kernel.key] = kernel
    if "dispatch" not in fields:
        kernels = {key: Kernel(key, Origin.NAMED_BY_OPGEN) for key in DEVICE_KEYS}
    elif not kernels and not diagnostics.mistakes:
        diagnostics.error(fields.at("dispatch"), "the op has no kernel", "write `[CPU]`")
    if IMPLICIT in kernels and len(kernels) > 1:
        message = f"{IMPLICIT} serves every device, so it stands alone"
        hint = "use CompositeExplicitAutograd as the fallback beside other kernels"
        diagnostics.error(fields.at("dispatch"), message, hint)

    for name in fields.texts("nondeterministic"):
        if name.value in kernels:
            kernels[name.value] = replace(kernels[name.value], is_nondeterministic=True)
        else:
            message = f"the op has no {name.value} kernel"
            diagnostics.error(name.position, message, "add it to `dispatch`")
    return tuple(kernels[key] for key in DISPATCH_KEYS if key in kernels)


def _mapped_kernel(key: str, target: Text) -> Kernel:
    if _PYTHON_FUNCTION.fullmatch(target.value):
        return Kernel(key, Origin.PYTHON, target.value)
    if _CPP_FUNCTION.fullmatch(target.value):
        return Kernel(key, Origin.CPP, target.value.removeprefix("::"))
    hint = "write `fn` or `ns::fn` for C++, and `package.module:fn` for Python"
    raise Mistake(target.position, f"'{target.value}' is not a function's name", hint)


def read_python_function(fields: Fields, key: str, diagnostics: Diagnostics) -> str | None:
    text = fields.text(key)
    if text and not _PYTHON_FUNCTION.fullmatch(text.value):
        message = f"'{text.value}' is not a Python function's name"
        diagnostics.error(text.position, message, "write `package.module:fn`")
    return text.value if text else None


def read_tags(fields: Fields, op: Op, diagnostics: Diagnostics) -> tuple[str, ...]:
    mutation = _mutation_tag(op.schema)
    tags = {mutation} if mutation else set()
    for tag in fields.texts("tags"):
        if tag.value in ("inplace", "out") and tag.value != mutation:
            message = f"the schema is not that of an `{tag.value}` op"
            diagnostics.error(tag.position, message, "remove the tag: opgen adds it where it fits")
        tags.add(tag.value)
    if op.rules.is_dynamic:
        tags.add("dynamic_output_shape")
    returns_alias = any(result.alias for result in op.schema.returns)
    if op.can_be_traced and (mutation or not returns_alias):
        tags.add("pt2_compliant_tag")
    return tuple(sorted(tags))


def _mutation_tag(schema: Schema) -> str | None:
    returned = tuple(schema.source_of(result) for result in schema.returns)
    if not returned or returned != schema.mutated:
        return None
    if not all(value.is_tensor and not value.is_optional for value in schema.mutated):
        return None
    if all(value.is_keyword_only for value in schema.mutated):
        return "out"
    return "inplace" if schema.mutated == schema.arguments[:1] else None
