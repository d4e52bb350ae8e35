"""`existing`: a function that is tested as it is."""

from __future__ import annotations

from dataclasses import replace

from opgen.model.devices import DEFAULT_KEYS, DEVICES
from opgen.model.kernels import Kernel
from opgen.spec.analysis.autograd import NON_DIFFERENTIABLE
from opgen.spec.analysis.fields import Fields
from opgen.spec.analysis.kernel_call import CallScope, is_python_function, mapped_kernel
from opgen.spec.diagnostics import Diagnostics, Mistake
from opgen.spec.syntax.document import Node, Table, Text

# The others say what to generate.
_KEYS = (
    "func", "doc", "existing", "dispatch", "dtypes", "tensors", "axes", "let", "host_ok", "require",
    "derivatives", "batchable", "flops", "tags", "reference", "samples", "test",
)  # fmt: skip
_HOW = "write `package.module:fn`, or a call of it"
_TO_MOVE = "or name a kernel under `dispatch` in place of `existing`"


def is_existing(fields: Fields) -> bool:
    return "existing" in fields.keys


def check_names_a_function(entry: Node) -> None:
    """As an empty key, it would be passed over, and the op would be generated."""
    for key, value in entry.entries if isinstance(entry, Table) else ():
        if key.value == "existing" and isinstance(value, Text) and value.is_null:
            raise Mistake(key.position, "`existing` names no function", _HOW)


def without_keys_to_generate(fields: Fields, diagnostics: Diagnostics) -> Fields:
    refused = [key for key in fields.keys if key not in _KEYS]
    for key in refused:
        message = (
            f"nothing is generated for an `existing` function, so `{key}` would have no effect"
        )
        diagnostics.error(fields.at(key), message, f"remove it, {_TO_MOVE}")
    if fields.table("dispatch") or any(
        one.value not in DEVICES for one in fields.texts("dispatch")
    ):
        refused.append("dispatch")
        message = "beside `existing`, `dispatch` only lists the devices that the function serves"
        diagnostics.error(fields.at("dispatch"), message, "write `[CUDA]`, or remove `existing`")
    formulas = (text for _, text in fields.pairs("derivatives"))
    if formula := next((one for one in formulas if one.value.strip() != NON_DIFFERENTIABLE), None):
        refused.append("derivatives")
        message = "an `existing` function has its own derivatives"
        diagnostics.error(formula.position, message, f"write {NON_DIFFERENTIABLE}, {_TO_MOVE}")
    nodes = {key: node for key, node in fields.nodes.items() if key not in refused}
    return replace(fields, nodes=nodes)


def read_existing(fields: Fields, op: CallScope, diagnostics: Diagnostics) -> tuple[Kernel, ...]:
    """The same function, for each device that it serves."""
    keys = [text.value for text in fields.texts("dispatch")] or DEFAULT_KEYS
    if text := fields.text("existing"):
        with diagnostics.collect():
            name, bracket, _ = map(str.strip, text.value.partition("("))
            is_closed = not bracket or text.value.rstrip().endswith((")", "]"))
            if not is_python_function(name) or not is_closed:
                message = f"'{text.value}' is not a Python function's name"
                raise Mistake(text.position, message, _HOW)
            # An axis reaches the function as a caller would give it, and so may be negative.
            as_given = replace(
                op, scope=replace(op.scope, axes={}), rules=replace(op.rules, axes={})
            )
            kernel = mapped_kernel("", text, as_given, has_needs_grad=False)
            return tuple(replace(kernel, key=key) for key in DEVICES if key in keys)
    return ()
