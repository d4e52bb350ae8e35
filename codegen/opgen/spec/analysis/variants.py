"""`autogen`: the `out=` and in-place variants of an op, as ops of their own."""

from __future__ import annotations

from dataclasses import replace

from opgen.model.derivatives import Autograd
from opgen.model.kernels import Kernel, Origin
from opgen.model.project import IMPLICIT, WRITER, Batching, Op, Rules
from opgen.model.schema import Alias, BaseType, Schema, Value
from opgen.spec.analysis.dtypes import possible_dtypes
from opgen.spec.analysis.fields import Fields
from opgen.spec.diagnostics import Diagnostics, Mistake
from opgen.spec.syntax.document import Text


def with_variants(op: Op, fields: Fields, taken: set[str], diagnostics: Diagnostics) -> Op:
    """`taken` has the names of all ops' files and functions, in lower case, and gains these."""
    variants = {}
    for text in {text.value: text for text in fields.texts("autogen")}.values():
        with diagnostics.collect():
            if obstacle := _obstacle(op):
                why, hint = obstacle
                raise Mistake(text.position, f"`{text.value}` can't be generated: {why}", hint)
            schema = _out_schema(op, text) if text.value == "out" else _in_place_schema(op, text)
            if schema.flat_name.lower() in taken:
                message = f"the variant '{schema.full_name}' would clash with another op"
                raise Mistake(text.position, message, "remove one of the two")
            taken.add(schema.flat_name.lower())
            variants[text.value] = _variant(
                op, schema, (Kernel(IMPLICIT, Origin.VARIANT, text.value),)
            )
    if "out" in variants and _can_fill_buffers(op) and (writer := _writer(op)).kernels:
        variants[WRITER] = writer
        if writer.schema.name.lower() in taken:
            message = f"`out` needs the name '{writer.schema.name}', which another op has"
            diagnostics.error(fields.at("autogen"), message, "rename that op")
    return replace(op, variants=variants)


def _can_fill_buffers(op: Op) -> bool:
    """Otherwise `out=` calls the op, and copies its results."""
    is_padded = any(entry.is_aligned for entry in op.rules.results.values())
    has_instances = any(kernel.is_instanced_by_values for kernel in op.kernels)
    return op.is_structured and not (is_padded or op.lists or has_instances)


def _obstacle(op: Op) -> tuple[str, str] | None:
    schema, remove = op.schema, "remove it, and write that variant as an op of its own"
    if schema.mutated:
        return "the op mutates", "remove it"
    if not schema.returns:
        return "the op returns nothing", "remove it"
    if op.saved or schema.flags:
        return "the op has `saved` results, or reads `needs_grad`", remove
    for value in schema.values.values():
        is_result = value in schema.returns
        if value.holds_tensors and value.is_list:
            return f"'{value.name}' is a list", remove
        if is_result and (value.alias or not value.holds_tensors):
            return f"'{value.name}' is not a new tensor", remove
        if is_result and op.rules.may_be_none(value):
            return f"'{value.name}' may be None", remove
        if is_result and value.name not in op.rules.results:
            return f"'{value.name}' has no rule", "give it one under `tensors`"
    return ("a result's length depends on the data", remove) if op.rules.is_dynamic else None


def _written(name: str, alias: str, is_keyword_only: bool = False) -> Value:
    type_ = BaseType("Tensor", Alias(f"({alias}!)", frozenset([alias]), is_write=True))
    return Value(name, type_, name, is_keyword_only=is_keyword_only)


def _aliases(count: int) -> list[str]:
    return [chr(ord("a") + index) if index < 26 else f"a{index}" for index in range(count)]


def _out_schema(op: Op, text: Text) -> Schema:
    schema, count = op.schema, len(op.schema.returns)
    names = ["out"] if count == 1 else [f"out{index}" for index in range(count)]
    if clash := next((a.name for a in schema.arguments if a.name in ("out", *names)), None):
        raise Mistake(text.position, f"the op already has an argument '{clash}'", "rename it")
    outs = [_written(*pair, True) for pair in zip(names, _aliases(count), strict=True)]
    overload = f"{schema.overload}_out" if schema.overload else "out"
    return _schema(schema.name, overload, (*schema.arguments, *outs), outs)


def _in_place_schema(op: Op, text: Text) -> Schema:
    schema, first = op.schema, next(iter(op.schema.arguments), None)
    if not first or first.type != BaseType("Tensor") or first.is_keyword_only:
        raise Mistake(text.position, "the first argument is not a plain `Tensor`", "remove it")
    if op.autograd.is_outside:
        message = "autograd would see the variant's write, though the op is outside it"
        raise Mistake(text.position, message, "write that variant as an op of its own")
    if len(schema.returns) > 1:
        raise Mistake(text.position, "only one result can be written in place", "remove it")
    given, made = (possible_dtypes(one.name, op.rules) for one in (first, schema.returns[0]))
    if given and made and not given & made:
        message = f"the result never has the dtype of '{first.name}'"
        raise Mistake(text.position, message, "remove it")
    written = replace(first, type=_written(first.name, "a").type)
    return _schema(f"{schema.name}_", schema.overload, (written, *schema.arguments[1:]), [written])


def _schema(name: str, overload: str, arguments: tuple[Value, ...], written: list[Value]) -> Schema:
    stem = "result"
    while any(argument.name.startswith(stem) for argument in arguments):
        stem = f"_{stem}"
    returns = (Value(f"{stem}{index}", one.type, "") for index, one in enumerate(written))
    return Schema(name, overload, arguments, tuple(returns))


def _variant(op: Op, schema: Schema, kernels: tuple[Kernel, ...]) -> Op:
    shared = ("cudagraph_unsafe", "nondeterministic_seeded", "pt2_compliant_tag")
    tags = tuple(tag for tag in op.tags if tag in shared)
    return Op(
        schema=schema,
        doc="",
        kernels=kernels,
        rules=Rules(),
        is_structured=False,
        autocast=None,
        autograd=Autograd(),
        batching=Batching(),
        tags=tags,
        reference=None,
        samples=None,
        variant_of=op.schema,
    )


def _writer(op: Op) -> Op:
    """The hidden op that takes the op's results as arguments, and has its kernels fill them."""
    results = op.schema.returns
    outs = {
        r: _written(r.name, alias) for r, alias in zip(results, _aliases(len(results)), strict=True)
    }
    arguments = (*outs.values(), *op.schema.arguments)
    kernels = tuple(
        replace(
            kernel,
            arguments=tuple(replace(p, value=outs.get(p.value, p.value)) for p in kernel.arguments),
            takes_the_schema=kernel.takes_the_schema and kernel.origin is not Origin.PYTHON,
            is_nondeterministic=False,
            is_inline=False,
        )
        for kernel in op.kernels
        if kernel.origin is not Origin.REFERENCE and kernel.key != "Meta"
    )
    schema = Schema(f"_opgen_{op.schema.flat_name}_into", "", arguments, ())
    rules = replace(op.rules, results={})
    return replace(_variant(op, schema, kernels), rules=rules, flops=op.flops)
