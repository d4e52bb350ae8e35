"""Reads an ops.yaml into a Project, or reports every mistake in it."""

from __future__ import annotations

import keyword
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from opgen.model.kernels import USE_KERNELS
from opgen.model.layout import HEADER_KEYS
from opgen.model.project import IMPLICIT, Batching, Op, Project
from opgen.model.schema import Schema
from opgen.model.targets import CPP_NAMESPACES, TARGETS, Target
from opgen.spec import keys, limits
from opgen.spec.analysis.autocast import read_autocast
from opgen.spec.analysis.autograd import AutogradReader
from opgen.spec.analysis.batching import read_batching
from opgen.spec.analysis.derived import with_derived_derivatives
from opgen.spec.analysis.dispatch import (
    read_kernels,
    read_python_function,
    read_tags,
    with_every_kernel_listed,
    with_inline_kernels,
    without_misleading_tags,
)
from opgen.spec.analysis.existing import (
    check_names_a_function,
    is_existing,
    read_existing,
    without_keys_to_generate,
)
from opgen.spec.analysis.fallback import read_fallback, with_reference_kernel
from opgen.spec.analysis.fields import Fields, read_fields
from opgen.spec.analysis.files import add_included, read_build, read_folders, read_limited, text_of
from opgen.spec.analysis.flops import check_overloads_count_alike, read_flops
from opgen.spec.analysis.formula import Callees
from opgen.spec.analysis.kernel_call import CallScope
from opgen.spec.analysis.saved import read_saved, with_flags
from opgen.spec.analysis.sharding import read_shardable
from opgen.spec.analysis.signature import check_schema, check_stable_types, is_identifier
from opgen.spec.analysis.target import check_kernel_api, check_kernels
from opgen.spec.analysis.tensors import read_rules
from opgen.spec.analysis.testing import read_testing
from opgen.spec.analysis.types import read_types, read_typing
from opgen.spec.analysis.variants import with_variants
from opgen.spec.diagnostics import Diagnostics, InvalidProject, Mistake, render_all
from opgen.spec.spec_file import digest
from opgen.spec.syntax.document import Items, Text, parse_document
from opgen.spec.syntax.schema import parse_schema, registered_name

_TAKEN_NAMESPACES = ("aten", "prim", "prims", "quantized", "higher_order", "_", *CPP_NAMESPACES)
# torch.ops.<namespace> has attributes of these names, which would hide an op.
_TAKEN_OP_NAMES = (
    "name", "_dir", "_generated", "_opgen_C", "_opgen_old_value", "_opgen_opaque",
    "_opgen_owner", "_",
)  # fmt: skip


@dataclass(frozen=True)
class _Entry:
    fields: Fields
    func: Text
    schema: Schema


def load_project(path: Path, abi: str | None = None) -> Project:
    """`abi` overrides the file's."""
    try:
        data = read_limited(path)
    except OSError as error:
        hint = "" if path.exists() else "\n      = help: `opgen init DIR` starts a project"
        raise InvalidProject(f"{path}: error: {error.strerror}{hint}") from None
    return read_project(data, str(path), abi)


def read_project(data: bytes, path: str = "ops.yaml", abi: str | None = None) -> Project:
    diagnostics = Diagnostics()
    texts: dict[str, str] = {}
    project = None
    with diagnostics.collect():
        texts[""] = text_of(data)
        fields = read_fields(parse_document(texts[""], diagnostics), keys.FILE, diagnostics)
        project = _read_file(fields, Path(path), texts, abi, diagnostics)
    diagnostics.raise_if_any(path, texts)
    assert project is not None
    return replace(project, warnings=render_all(diagnostics.warnings, "warning", path, texts))


def _read_file(
    fields: Fields, spec: Path, texts: dict[str, str], abi: str | None, diagnostics: Diagnostics
) -> Project:
    include = add_included(fields, spec, texts, diagnostics)
    namespace, package = _read_names(fields, diagnostics)
    python_dir, generated_dir = read_folders(fields, package, diagnostics)
    build = read_build(fields, diagnostics)
    listed = fields.nodes.get("ops")
    nodes = listed.items if isinstance(listed, Items) else ()
    if len(nodes) > limits.MAX_OPS:
        message = f"past the limit of {limits.MAX_OPS:,} ops"
        raise Mistake(nodes[limits.MAX_OPS].position, message, "split the project")

    entries, words = [], set()
    for node in nodes:
        with diagnostics.collect():
            check_names_a_function(node)
            op_fields = read_fields(node, keys.OP, diagnostics)
            if is_existing(op_fields):
                op_fields = without_keys_to_generate(op_fields, diagnostics)
            if func := op_fields.text("func"):
                name = func.value.partition("(")[0].replace("::", " ").replace(".", " ").split()
                words |= {*name, "_".join(name[-2:])}
                entries.append(_Entry(op_fields, func, parse_schema(func, namespace)))
    _check_op_names(entries, diagnostics)
    existing = [entry for entry in entries if is_existing(entry.fields)]
    entries = [entry for entry in entries if not is_existing(entry.fields)]
    words -= {word for e in existing for word in (e.schema.name, e.schema.flat_name)}
    schemas = {name: e.schema for e in entries for name in (e.schema.flat_name, e.schema.full_name)}
    callees = Callees(namespace, schemas, frozenset(words - schemas.keys()))
    kernel_api = fields.word("kernel_api", "aten")
    types = read_types(fields, {entry.schema.flat_name for entry in entries}, diagnostics)
    target = TARGETS[abi or fields.word("abi", "native")]
    has_headers = any(build[key] for key in HEADER_KEYS)
    methods: set[tuple[str, str]] = set()
    ops = [
        replace(
            _read_op(entry, callees, kernel_api, target, has_headers, diagnostics),
            typing=read_typing(entry.fields, entry.schema, types, methods, diagnostics),
        )
        for entry in entries
    ]
    ops = without_misleading_tags(ops, [entry.fields for entry in entries])
    if not diagnostics.mistakes:
        check_overloads_count_alike(ops, [entry.fields for entry in entries], diagnostics)
        ops = with_derived_derivatives(ops, diagnostics)
        taken = {name.lower() for name in (*types, *(op.schema.flat_name for op in ops))}
        pairs = zip(ops, entries, strict=True)
        ops = [with_variants(op, entry.fields, taken, diagnostics) for op, entry in pairs]
    if any(op.lists for op in ops):
        _check_use_kernels_is_free(entries, fields, diagnostics)
    check_kernel_api(target, fields, diagnostics)
    for entry, op in zip(entries, ops, strict=True):
        check_kernels(target, op, entry.fields, diagnostics)
    return Project(
        file_name=spec.name,
        include=include,
        texts=texts,
        digest=digest("\n".join(texts.values())),
        python_dir=python_dir,
        generated_dir=generated_dir,
        namespace=namespace,
        kernel_namespace=namespace,
        package=package,
        kernel_api=kernel_api,
        target=target,
        build=build,
        types=types,
        ops=tuple(ops),
        existing=tuple(
            _read_op(entry, callees, kernel_api, target, has_headers, diagnostics)
            for entry in existing
        ),
    )


def _is_name(text: str) -> bool:
    return is_identifier(text) and len(text) <= limits.MAX_NAME_LENGTH


def _read_names(fields: Fields, diagnostics: Diagnostics) -> tuple[str, str]:
    namespace = fields.text("namespace")
    if namespace is None:
        return "", ""
    if not _is_name(namespace.value):
        hint = "use letters, digits and `_`, and start with a letter"
        diagnostics.error(namespace.position, f"'{namespace.value}' can't be a namespace", hint)
        return "", ""
    if namespace.value in _TAKEN_NAMESPACES or registered_name(namespace.value) != namespace.value:
        message = f"the namespace '{namespace.value}' is reserved"
        diagnostics.error(namespace.position, message, "use your library's name")
        return "", ""
    package = fields.text("package") or namespace
    parts = package.value.split(".")
    if not all(_is_name(part) and not keyword.iskeyword(part) for part in parts):
        message = f"Python can't import a package named '{package.value}'"
        diagnostics.error(package.position, message, "set `package:` to a Python name")
    elif parts[0] in sys.stdlib_module_names or parts[0] in ("torch", "opgen"):
        message = f"a package named '{parts[0]}' would clash with the module of that name"
        diagnostics.error(package.position, message, "set `package:` to another name")
    return namespace.value, package.value


def _check_op_names(entries: list[_Entry], diagnostics: Diagnostics) -> None:
    seen: dict[str, _Entry] = {}
    for entry in entries:
        schema = entry.schema
        if schema.name in _TAKEN_OP_NAMES:
            diagnostics.error(entry.func.position, f"'{schema.name}' is reserved", "rename the op")
        first = seen.setdefault(schema.flat_name.lower(), entry)  # some file systems ignore case
        if first is entry:
            continue
        line = first.func.position.seen_from(entry.func.position)
        if first.schema.full_name == schema.full_name:
            message = f"'{schema.full_name}' is already defined on {line}"
            hint = f"give this one an overload name: `{schema.name}.other(...)`"
        else:
            message = (
                f"'{schema.full_name}' would share its files or function with the op on {line}"
            )
            hint = "rename one; an overload's are named `<op>_<overload>`"
        diagnostics.error(entry.func.position, message, hint)


def _check_use_kernels_is_free(
    entries: list[_Entry], fields: Fields, diagnostics: Diagnostics
) -> None:
    types = fields.table("types")
    places = [entry.func for entry in entries if entry.schema.flat_name == USE_KERNELS]
    places += [name for name, _ in (types.entries if types else ()) if name.value == USE_KERNELS]
    for text in places:
        message = f"a package with a list of kernels has a function '{USE_KERNELS}' of its own"
        diagnostics.error(text.position, message, "rename this")


def _read_op(
    entry: _Entry,
    callees: Callees,
    kernel_api: str,
    target: Target,
    has_headers: bool,
    diagnostics: Diagnostics,
) -> Op:
    fields, schema = entry.fields, with_flags(entry.fields, entry.schema, diagnostics)
    saved = read_saved(fields, schema, diagnostics)
    rules, scope = read_rules(fields, schema, saved, diagnostics)
    outputs = (schema.fresh_returns if fields.flag("structured") else ()) + rules.scratch_values
    if len(rules.scratch) < len(fields.pairs("scratch")):
        scope = replace(scope, is_complete=False)
    fallback = read_fallback(fields, schema, diagnostics)
    call_scope = CallScope(scope, rules, outputs, has_headers, target.has_binary)
    if is_existing(fields):
        kernels = read_existing(fields, call_scope, diagnostics)
    else:
        kernels = read_kernels(fields, call_scope, "devices" in fallback, diagnostics)
    is_implicit = any(kernel.key == IMPLICIT for kernel in kernels)
    check_schema(schema, entry.func, is_implicit or is_existing(fields), diagnostics)
    if kernel_api == "stable" and any(kernel.is_cpp for kernel in kernels):
        check_stable_types(schema, entry.func, diagnostics)
    if is_implicit and fields.flag("structured"):
        message = f"a {IMPLICIT} kernel returns its outputs"
        diagnostics.error(fields.at("structured"), message, "remove `structured`")
    if is_implicit and "scratch" in fields:
        message = f"a {IMPLICIT} kernel makes its own tensors"
        diagnostics.error(fields.at("scratch"), message, "remove `scratch`")
    if is_implicit and schema.flags:
        message = f"a {IMPLICIT} kernel runs above autograd, and can ask its tensors itself"
        diagnostics.error(fields.at("dispatch"), message, "remove `needs_grad`")
    if is_implicit and rules.has_aligned:
        message = f"a {IMPLICIT} kernel is traced, so `aligned` could not be kept"
        diagnostics.error(fields.at("tensors"), message, "remove `aligned`")
    op = Op(
        schema=schema,
        doc=fields.word("doc").strip(),
        kernels=kernels,
        rules=rules,
        is_structured=fields.flag("structured"),
        autocast=read_autocast(fields, schema, rules, diagnostics),
        autograd=AutogradReader(fields, scope, rules, callees, diagnostics).read(
            is_implicit, "derivatives" in fallback, saved
        ),
        batching=Batching(),
        tags=(),
        reference=read_python_function(fields, "reference", diagnostics),
        samples=read_python_function(fields, "samples", diagnostics),
        testing=read_testing(fields, scope, rules, diagnostics),
        fallback=fallback,
        onnx=read_python_function(fields, "onnx", diagnostics),
        saved=saved,
        is_existing=is_existing(fields),
    )
    op = with_reference_kernel(op, target, fields, diagnostics)
    op = with_every_kernel_listed(op, target, fields, diagnostics)
    op = with_inline_kernels(op, fields, diagnostics)
    op = replace(op, tags=read_tags(fields, op, diagnostics))
    return replace(
        op,
        batching=read_batching(fields, op, scope.is_complete, diagnostics),
        shardable={}
        if op.is_existing
        else read_shardable(fields, op, scope.is_complete, diagnostics),
        flops=read_flops(fields, op, scope, diagnostics),
    )
