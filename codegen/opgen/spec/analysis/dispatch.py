"""`dispatch`, `nondeterministic`, `inline` and `tags`."""

from __future__ import annotations

from dataclasses import replace

from opgen.model.devices import DEFAULT_KEYS
from opgen.model.kernels import REFERENCE, Kernel, Listing, Origin
from opgen.model.project import DISPATCH_KEYS, EXPLICIT, IMPLICIT, Op
from opgen.model.schema import Schema
from opgen.model.targets import Target
from opgen.spec.analysis.fields import Fields, choose
from opgen.spec.analysis.kernel_call import (
    CallScope,
    is_python_function,
    mapped_kernel,
    with_the_schemas_arguments,
)
from opgen.spec.analysis.kernel_list import listed_kernels
from opgen.spec.analysis.signature import split_names
from opgen.spec.diagnostics import Diagnostics, Mistake
from opgen.spec.syntax.document import Items, Text


def read_kernels(
    fields: Fields, op: CallScope, may_have_none: bool, diagnostics: Diagnostics
) -> tuple[Kernel, ...]:
    def named_by_opgen(key: str) -> Kernel:
        return with_the_schemas_arguments(Kernel(key, Origin.NAMED_BY_OPGEN), op)

    before = len(diagnostics.mistakes)
    listed: list[tuple[Text, list[Kernel]]] = []
    table, reference = fields.table("dispatch"), fields.word("reference")
    for names, target in table.entries if table else ():
        for name in split_names(names):
            with diagnostics.collect():
                key = choose(name, DISPATCH_KEYS)
                if isinstance(target, Items):
                    listed.append((key, listed_kernels(key, target, op, reference, diagnostics)))
                elif isinstance(target, Text):
                    listed.append((key, [mapped_kernel(key.value, target, op)]))
    for name in fields.texts("dispatch"):
        with diagnostics.collect():
            if name.value not in DEFAULT_KEYS:
                hint = f"use a mapping: `{name.value}: package.module:function`"
                message = f"opgen names only {' and '.join(DEFAULT_KEYS)} kernels"
                raise Mistake(name.position, message, hint)
            listed.append((name, [named_by_opgen(name.value)]))

    kernels: dict[str, list[Kernel]] = {}
    for key, of_key in listed:
        if key.value in kernels:
            hint = "keep one, or write both as a list under one key"
            diagnostics.error(key.position, f"{key.value} has two kernels", hint)
        kernels[key.value] = of_key
    if "dispatch" not in fields:
        kernels = {one: [named_by_opgen(one)] for one in DEFAULT_KEYS}
    elif not kernels and not diagnostics.mistakes and not may_have_none:
        hint = "write `[CPU]`, or name a `reference` and add `fallback: true`"
        diagnostics.error(fields.at("dispatch"), "the op has no kernel", hint)
    if IMPLICIT in kernels and len(kernels) > 1:
        message = f"{IMPLICIT} serves every device, so it stands alone"
        hint = "use CompositeExplicitAutograd as the fallback beside other kernels"
        diagnostics.error(fields.at("dispatch"), message, hint)

    for name in fields.texts("nondeterministic"):
        if name.value in kernels:
            kernels[name.value] = [
                replace(kernel, is_nondeterministic=kernel.origin is not Origin.REFERENCE)
                for kernel in kernels[name.value]
            ]
        elif len(diagnostics.mistakes) == before:
            message = f"the op has no {name.value} kernel"
            diagnostics.error(name.position, message, "add it to `dispatch`")
    return tuple(kernel for one in DISPATCH_KEYS for kernel in kernels.get(one, ()))


def with_every_kernel_listed(
    op: Op, target: Target, fields: Fields, diagnostics: Diagnostics
) -> Op:
    """Beside a list, a device's only kernel is a list of one, which `use_kernels` can reach."""
    if not op.lists:
        return op
    is_traced = not op.has_derived_fake and not op.kernel("Meta")
    if EXPLICIT in op.lists and is_traced:
        message = (
            f"without a rule for each result, a {EXPLICIT} kernel is traced, and can't be a list"
        )
        diagnostics.error(fields.at("dispatch"), message, "add the rules under `tensors`")

    def listed(kernel: Kernel) -> Kernel:
        if kernel.listing or kernel.key == "Meta" or (kernel.key == EXPLICIT and is_traced):
            return kernel
        name = "any_device" if kernel.key == EXPLICIT else kernel.key.lower()
        return replace(kernel, listing=Listing(REFERENCE if kernel.is_fallback else name))

    def is_built(kernel: Kernel) -> bool:
        has_other = any(not one.is_cpp for one in op.lists.get(kernel.key, ()))
        return target.has_binary or not kernel.is_cpp or not has_other

    return replace(op, kernels=tuple(map(listed, filter(is_built, op.kernels))))


def with_inline_kernels(op: Op, fields: Fields, diagnostics: Diagnostics) -> Op:
    """The reference of `fallback: devices` is the CompositeExplicitAutograd kernel."""
    to_check = [] if "dispatch" in fields.malformed else fields.texts("inline")
    for name in to_check:
        kernel = op.kernel(name.value)
        if op.lists:
            message = "a kernel of a list is chosen when the op runs, so a graph can't hold it"
            diagnostics.error(name.position, message, "remove `inline`")
        elif name.value in ("Meta", IMPLICIT):
            message = f"torch.compile runs a {name.value} kernel anyway"
            diagnostics.error(name.position, message, "remove it from `inline`")
        elif kernel is None or kernel in op.cpp_kernels:
            message = f"the op has no {name.value} kernel in Python"
            diagnostics.error(name.position, message, "torch.compile can't look into any other")
        elif op.rules.has_aligned:
            message = "a traced tensor has no address, so `aligned` could not be kept"
            diagnostics.error(name.position, message, "remove `inline`")
        elif not op.can_be_traced:
            message = "torch.compile needs a rule for each result"
            diagnostics.error(name.position, message, "add them under `tensors`")
    listed = {name.value for name in fields.texts("inline")}
    return replace(op, kernels=tuple(replace(k, is_inline=k.key in listed) for k in op.kernels))


def read_python_function(fields: Fields, key: str, diagnostics: Diagnostics) -> str | None:
    text = fields.text(key)
    if text and not is_python_function(text.value):
        message = f"'{text.value}' is not a Python function's name"
        diagnostics.error(text.position, message, "write `package.module:fn`")
    return text.value if text else None


def is_random(fields: Fields, schema: Schema) -> bool:
    is_tagged = any(tag.value == "nondeterministic_seeded" for tag in fields.texts("tags"))
    return is_tagged or any(argument.base == "Generator" for argument in schema.arguments)


def read_tags(fields: Fields, op: Op, diagnostics: Diagnostics) -> tuple[str, ...]:
    mutation = op.schema.mutation_tag
    tags = {mutation} if mutation else set()
    for tag in fields.texts("tags"):
        if tag.value in ("inplace", "out") and tag.value != mutation:
            message = f"the schema is not that of an `{tag.value}` op"
            diagnostics.error(tag.position, message, "remove the tag: opgen adds it where it fits")
        tags.add(tag.value)
    if is_random(fields, op.schema):
        tags.add("nondeterministic_seeded")
    if op.rules.is_dynamic:
        tags.add("dynamic_output_shape")
    if op.rules.host_ok:  # a replay would not read the host's memory again
        tags.add("cudagraph_unsafe")
    if not op.why_not_compiled and not op.schema.may_return_view:
        tags.add("pt2_compliant_tag")
    return tuple(sorted(tags))


def without_misleading_tags(ops: list[Op], written: list[Fields]) -> list[Op]:
    """Inductor takes an op tagged `out` for a twin of its functional namesake, and calls it so."""
    functional = {op.schema.name for op in ops if not op.schema.mutated}
    return [
        replace(op, tags=tuple(tag for tag in op.tags if tag != "out"))
        if op.schema.name in functional and "out" not in [tag.value for tag in fields.texts("tags")]
        else op
        for op, fields in zip(ops, written, strict=True)
    ]
