"""Second names and a tracer, for the ops that TorchScript would get wrong or refuse."""

import warnings
from typing import Any

import torch

from ..loading.library import Library
from ..op import Kernel, Op
from ..private.jit import Trace
from ..private.schemas import schema_of
from ..values import LISTS, by_label


def extend_torchscript(library: Library, op: Op, alias_schema: str = "") -> None:
    """An alias takes the op's arguments by position, and one more if it mutates a list."""
    recorded = op
    if alias_schema:
        name = f"{library.origin.namespace}::{alias_schema.partition('(')[0]}"
        library.define(recorded := Op(name, is_implicit=True), alias_schema)
        library.impl(recorded, "CompositeImplicitAutograd", _positional(op))
    library.impl(op, "Tracer", _trace_kernel(op, recorded))


def _positional(op: Op) -> Kernel:
    return lambda *args: op.call(op.gather(args, {}))


def _trace_kernel(op: Op, recorded: Op) -> Kernel:
    """torch's own has no case for an optional result, a number as one, or a `Tensor?[]`."""

    def kernel(*args: object, **kwargs: object) -> object:
        values = op.gather(args, kwargs)
        trace = Trace()
        schema = schema_of(recorded.overload)
        inputs = [*values.values()]
        if len(inputs) < len(schema.arguments):
            inputs.append(torch.empty(0))
        types = (argument.type for argument in schema.arguments)
        node = trace.add(
            schema.name, [_input(trace, *pair) for pair in zip(inputs, types, strict=True)]
        )
        with trace.paused():
            returned = op.call(values)
        outputs = [node.addOutput().setType(result.type) for result in schema.returns]
        for output, result, value in zip(outputs, op.returns, op.unpack(returned), strict=True):
            if result.base == "Tensor":
                _bind(trace, output, value)
            elif by_label(values, values):
                raise RuntimeError(
                    f"{op.name}: {result.name} is no tensor, so torch.jit.trace would fix it at"
                    f" {value} for all inputs. Script this code instead"
                )
            else:
                message = f"{op.name}: a trace holds {result.name} as a constant, {value}"
                warnings.warn(message, torch.jit.TracerWarning, stacklevel=2)  # type: ignore[attr-defined]
        return returned

    return kernel


def _input(trace: Trace, value: object, type_: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return trace.value_of(value)
    if not isinstance(value, LISTS):
        return trace.constant(value)
    type_ = type_.getElementType() if type_.kind() == "OptionalType" else type_
    items = [_input(trace, item, type_.getElementType()) for item in value]
    return trace.add("prim::ListConstruct", items).addOutput().setType(type_)


def _bind(trace: Trace, output: Any, value: object) -> None:
    if isinstance(value, torch.Tensor):
        if output.type().kind() == "OptionalType":
            output = trace.add("prim::unchecked_cast", [output]).addOutput()
        trace.set_value(value, output)
    elif isinstance(value, LISTS):
        unpacked, type_ = trace.add("prim::ListUnpack", [output]), output.type().getElementType()
        for item in value:
            _bind(trace, unpacked.addOutput().setType(type_), item)
