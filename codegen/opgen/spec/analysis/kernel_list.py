"""A list under `dispatch`: several kernels for one device, each with the calls that it takes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from opgen.model import expr as e
from opgen.model.archs import Architecture
from opgen.model.devices import DEVICES
from opgen.model.expr import Expr, Kind
from opgen.model.kernels import REFERENCE, Kernel, Listing, Origin, OwnBuild
from opgen.model.project import IMPLICIT
from opgen.model.rules import Condition
from opgen.spec import keys, limits
from opgen.spec.analysis.coverage import take_all_calls
from opgen.spec.analysis.expressions import integer
from opgen.spec.analysis.fields import Fields, read_fields, texts
from opgen.spec.analysis.kernel_call import CallScope, instanced, mapped_kernel
from opgen.spec.analysis.signature import is_identifier
from opgen.spec.analysis.tensors import read_conditions, read_dtypes
from opgen.spec.diagnostics import AlreadyReported, Diagnostics, Mistake
from opgen.spec.syntax.document import Items, Node, Text

_OF_OWN_BUILD = ("archs", "sources", "nvcc_flags")


def listed_kernels(
    key: Text, items: Items, op: CallScope, reference: str, diagnostics: Diagnostics
) -> list[Kernel]:
    if key.value in ("Meta", IMPLICIT):
        message = f"a {key.value} kernel is traced, so there can be only one"
        raise Mistake(key.position, message, "name one function")
    if not items.items and not diagnostics.mistakes:
        raise Mistake(items.position, "the list has no kernel", "add one, or remove this key")
    kernels: list[Kernel] = []
    lines: dict[str, int] = {}
    for item in items.items:
        with diagnostics.collect():
            before = len(diagnostics.mistakes)
            kernel = _item(key.value, item, op, reference, diagnostics)
            if first := lines.get(kernel.name.lower()):  # it names files, and some ignore case
                message = f"a kernel named '{kernel.name}' is already on line {first}"
                raise Mistake(item.position, message, "rename one")
            lines[kernel.name.lower()] = item.position.line
            if len(diagnostics.mistakes) > before:
                continue
            rivals = [one for one in kernels if _is_there_with(one, kernel, op.has_binary)]
            if take_all_calls(rivals, kernel, op.rules.dtypes):
                message = f"'{kernel.name}' can never be reached"
                hint = "no call that it takes gets past the kernels above: move it up, or remove it"
                raise Mistake(item.position, message, hint)
            kernels.append(kernel)
    return kernels


def _is_there_with(earlier: Kernel, kernel: Kernel, has_binary: bool) -> bool:
    """Whether every build and environment that has `kernel` has `earlier` too."""
    if earlier.own_build or not {*earlier.needs} <= {*kernel.needs}:
        return False
    may_be_unbuilt = not has_binary or (earlier.key in DEVICES and DEVICES[earlier.key].macro)
    return kernel.is_cpp or not (earlier.is_cpp and may_be_unbuilt)


def _item(key: str, item: Node, op: CallScope, reference: str, diagnostics: Diagnostics) -> Kernel:
    if isinstance(item, Text):
        if item.value != REFERENCE:
            hint = f"write `- name: ...` and `kernel: {item.value}`"
            raise Mistake(item.position, "a kernel of a list needs a name", hint)
        return replace(_kernel(key, item, op, reference), listing=Listing(REFERENCE))
    fields = read_fields(item, keys.KERNEL, diagnostics)
    name, function = fields.text("name"), fields.text("kernel")
    if name is None or function is None:
        raise AlreadyReported
    if not is_identifier(name.value) or len(name.value) > limits.MAX_NAME_LENGTH:
        message = f"'{name.value}' can't be a kernel's name"
        raise Mistake(name.position, message, "use letters, digits and `_`")
    dtypes = _dtypes(fields, op, diagnostics)
    table = fields.table("instances")
    instances = table.entries if table else ()
    op = replace(
        op,
        rules=replace(op.rules, dtypes={**op.rules.dtypes, **dtypes}),
        instances={given.value: texts(values) for given, values in instances},
    )
    scope = replace(op.scope, has_capability=True, has_needs_grad=True)
    when = read_conditions(fields, "when", scope, diagnostics)
    kernel = _kernel(key, function, op, reference)
    conditions = (
        *(_among_dtypes(*pair) for pair in dtypes.items()),
        *_on_its_gpus(fields.texts("archs")),
        *when,
        *(_among_instances(given, kernel, op) for given, _ in instances),
    )
    listing = Listing(name.value, conditions, _needs(fields, kernel), _own_build(fields, kernel))
    return replace(kernel, listing=listing)


def _kernel(key: str, text: Text, op: CallScope, reference: str) -> Kernel:
    if text.value != REFERENCE:
        return mapped_kernel(key, text, op)
    if not reference:
        hint = "add `reference: package.module:fn`, the op in plain torch"
        raise Mistake(text.position, "the op has no `reference`", hint)
    return Kernel(key, Origin.REFERENCE, reference)


def _dtypes(fields: Fields, op: CallScope, diagnostics: Diagnostics) -> dict[str, tuple[str, ...]]:
    dtypes = read_dtypes(fields, op.scope, diagnostics)
    for variable, listed in dtypes.items():
        if variable in op.scope.of_items:
            message = f"each item has a {variable} of its own, so it can't choose a kernel"
            raise Mistake(fields.at("dtypes"), message, "list its dtypes for the whole op")
        if others := [one for one in listed if one not in op.rules.dtypes.get(variable, listed)]:
            message = f"the op refuses {others[0]}, so this kernel never gets it"
            raise Mistake(fields.at("dtypes"), message, "add it to the op's `dtypes`")
    return dtypes


def _among_dtypes(variable: str, dtypes: tuple[str, ...]) -> Condition:
    test = e.DtypeAmong(Kind.BOOL, e.Variable(Kind.DTYPE, variable), dtypes)
    return Condition(test, f"{variable} in ({', '.join(dtypes)})")


def _among_instances(name: Text, kernel: Kernel, op: CallScope) -> Condition:
    if not op.instances[name.value]:
        raise Mistake(name.position, f"'{name.value}' has no value", "list one")
    part = instanced(name, op)
    if part not in kernel.template:
        hint = f"write `kernel: fn<{name.value}>(...)`, or use `when`"
        raise Mistake(name.position, f"'{name.value}' is not in the kernel's template", hint)
    test = e.any_of(e.Binary(Kind.BOOL, "==", part.subject, option) for option in part.options)
    return Condition(test, f"{name.value} in ({', '.join(str(o.value) for o in part.options)})")


def _on_its_gpus(archs: list[Text]) -> Iterator[Condition]:
    if archs:
        text = f"a GPU for {' or '.join(arch.value for arch in archs)}"
        yield Condition(e.any_of(map(_runs_here, archs)), text)


def _runs_here(text: Text) -> Expr:
    if (arch := Architecture.parse(text.value)) is None:
        message = f"'{text.value}' is not an architecture"
        raise Mistake(text.position, message, "write it like 8.0, 9.0a or 8.9+PTX")
    here = e.Capability(Kind.INT)
    test = e.Binary(Kind.BOOL, ">=", here, integer(arch.number))
    if arch.last is None:
        return test
    return e.Binary(Kind.BOOL, "and", test, e.Binary(Kind.BOOL, "<=", here, integer(arch.last)))


def _needs(fields: Fields, kernel: Kernel) -> tuple[str, ...]:
    for module in fields.texts("needs"):
        if kernel.is_cpp:
            message = "a C++ kernel runs without Python, so it needs no module"
            raise Mistake(fields.at("needs"), message, "remove `needs`")
        if not all(map(is_identifier, module.value.split("."))):
            message = f"'{module.value}' is not a module's name"
            raise Mistake(module.position, message, "write it as `import` takes it")
    return tuple(module.value for module in fields.texts("needs"))


def _own_build(fields: Fields, kernel: Kernel) -> OwnBuild | None:
    given = {key: fields.texts(key) for key in _OF_OWN_BUILD if fields.texts(key)}
    for key, values in given.items():
        if kernel.key != "CUDA" or not kernel.is_cpp:
            hint = "use `when: capability() >= 90`" if key == "archs" else "put it under `build`"
            raise Mistake(fields.at(key), f"only a CUDA kernel in C++ has `{key}`", hint)
        for text in (one for one in values if not one.value or not one.value.isprintable()):
            raise Mistake(text.position, "expected text on one line", "use one item a line")
    words = {key: tuple(text.value for text in values) for key, values in given.items()}
    return OwnBuild(**words) if words else None
