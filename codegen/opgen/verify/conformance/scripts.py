"""Prints a failure as a program that needs only torch and the function. Its shape is a template."""

from __future__ import annotations

import base64
import inspect
import textwrap
import zlib
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from opgen.emit.python import text
from opgen.emit.templating import render
from opgen.model import expr as e
from opgen.runtime.python.values import LISTS, by_label, name_of
from opgen.verify.conformance import autodiff
from opgen.verify.conformance.outcome import message_of
from opgen.verify.conformance.write_checks import INCOMING
from opgen.verify.mismatch import Expectation, Mismatch, Slope
from opgen.verify.sampling.evaluation import evaluate
from opgen.verify.sampling.far import far_apart
from opgen.verify.sampling.subject import Subject, Values, whole_storage
from opgen.verify.sampling.trial import Trial

_MOST_WRITTEN_OUT = 128  # elements of a tensor. A larger one is compressed.


def script_for(subject: Subject, trial: Trial | None, error: Exception | None) -> str:
    """With no error, the script just makes the call. It is empty if nothing short could fail."""
    expected = error.expected if isinstance(error, Mismatch) else None
    if trial is None or (isinstance(error, Mismatch) and not expected and not trial.is_traced):
        return ""
    op, values = subject.op, trial.values
    point = trial.differentiation.point if trial.differentiation else {}
    tensors = {label: _tensor(one) for label, one in (by_label(values, values) | {**point}).items()}
    tensors |= {
        n: f"far_apart({tensors[n]}, {', '.join(map(str, far))})" for n, far in trial.far.items()
    }
    inputs = list(autodiff.floating(values, autodiff.backward_inputs(op)))
    if trial.differentiation and trial.differentiation.mode == "forward":
        inputs = list(point)
    mutated = by_label(values, (one.name for one in op.schema.mutated))
    new_names = {name: new.name for name, new in op.autograd.new_values.items()}
    slope = expected if isinstance(expected, Slope) else None
    has_weights = (trial.has_gradients and bool(inputs)) or (trial.differentiation and not slope)
    parts = {
        "tensors": _mapping(tensors),
        "other": trial.other is not None and _tensors(by_label(trial.other, trial.other)),
        "weights": slope and _tensors(slope.weights),
        "direction": slope and _tensors(slope.direction),
    }
    numbers = [result.name for result in op.schema.returns if not result.holds_tensors]
    module, call = _call(subject, trial)
    helpers = [far_apart] * bool(trial.far) + [autodiff.weights_like] * bool(has_weights)
    return render(
        "python/failure.py",
        literal=text.literal,
        code=_code,
        title=text.docstring(_title(subject, module, error)),
        op=op,
        trial=trial,
        module=module,
        call=call,
        kernel=subject.kernel,
        device=text.literal(subject.device),
        helpers=[inspect.getsource(helper).rstrip() for helper in helpers],
        is_packed="unpacked(" in str(parts),
        results=_results(subject, values),
        mutated=list(mutated),
        renamed={n: n.replace(name_of(n), new_names[name_of(n)], 1) for n in mutated if new_names},
        inputs=inputs if trial.has_gradients or trial.differentiation else [],
        constants=sorted(op.autograd.non_differentiable | op.testing.unchecked),
        gradient_of=autodiff.GRADIENT_OF,
        incoming=INCOMING,
        slope=slope,
        expected=expected if isinstance(expected, Expectation) else None,
        is_tensor=torch.is_tensor,
        is_in_a_tensor=not (
            isinstance(expected, Expectation) and name_of(expected.label) in numbers
        ),
        **parts,
    )


def _title(subject: Subject, module: str, error: Exception | None) -> str:
    what = message_of(error) if error else "the process crashes or hangs"
    library = module.partition(".")[0]
    paragraphs = [
        f"{subject.op.schema.full_name}: {what}",
        f"Found with torch {torch.__version__}. This needs {library} installed, or on PYTHONPATH.",
    ]
    return "\n\n".join(textwrap.fill(paragraph, 96) for paragraph in paragraphs)


def _call(subject: Subject, trial: Trial) -> tuple[str, str]:
    """The module to import, and the call, in which `tensors` holds the tensors by label."""
    op, values = subject.op, trial.values
    if not op.is_existing:
        if trial.has_gradients or trial.differentiation:
            values = values | dict.fromkeys(op.schema.flags.values(), True)
        function = text.overload("torch", subject.description.namespace, op.schema.registered)
        pairs = [
            (a.name * a.is_keyword_only, _argument(a.name, values)) for a in op.schema.arguments
        ]
        module, picks = subject.generated.__name__.removesuffix("._generated"), ""
    else:
        kernel, names = op.kernels[0], subject.with_dims(values)
        module, function = kernel.target.partition(":")[0], kernel.target.replace(":", ".")
        pairs = [(one.keyword, _passed(subject, one.expr, names)) for one in kernel.arguments]
        picks = ", ".join(map(str, kernel.picks))
    arguments = [text.keyword_argument(name, code) if name else code for name, code in pairs]
    call = text.wrap(f"{function}(", arguments, ")", indent=15)
    return module, f"itemgetter({picks})({call})" if picks else call


def _passed(subject: Subject, expr: e.Expr, names: Values) -> str:
    value = evaluate(expr, subject.op, subject.description, names)
    return _argument("", {"": value}, by_label(names, names))


def _argument(name: str, values: Values, tensors: Mapping[str, Tensor] | None = None) -> str:
    tensors = tensors or by_label(values, [name])
    return _code(values[name], {id(tensor): label for label, tensor in tensors.items()})


def _code(value: Any, labels: Mapping[int, str] | None = None) -> str:
    match value:
        case Tensor() if labels:
            return f"tensors[{text.literal(labels[id(value)])}]"
        case torch.Generator():
            return f'torch.Generator("{value.device}").manual_seed(1)'
        case torch.device():
            return f'torch.device("{value}")'
        case complex():
            return f"complex({_code(value.real)}, {_code(value.imag)})"
        case str() | float():
            return text.literal(value)
    if isinstance(value, LISTS):
        return f"[{', '.join(_code(item, labels) for item in value)}]"
    return repr(value)


def _results(subject: Subject, values: Values) -> list[str]:
    """The items of a dict of the results by label, given what the call `returned`."""
    returns, items = subject.op.schema.returns, []
    for index, result in enumerate(returns):
        code = f"returned[{index}]" if len(returns) > 1 else "returned"
        if result.is_list:
            items.append(f'**{{f"{result.name}[{{i}}]": one for i, one in enumerate({code})}}')
            items.append(f'"the length of {result.name}": len({code})')
        elif not result.is_mutated:
            items.append(f"{text.literal(result.name)}: {code}")
    labels = by_label(values, (argument.name for argument in subject.op.schema.mutated))
    return items + [f"{label}: tensors[{label}]" for label in map(text.literal, labels)]


def _mapping(codes: Mapping[str, str]) -> str:
    return text.wrap("{", (f"{text.literal(n)}: {code}" for n, code in codes.items()), "}", 100)


def _tensors(tensors: Mapping[str, Tensor]) -> str:
    return _mapping({label: _tensor(tensor) for label, tensor in tensors.items()})


def _tensor(tensor: Tensor) -> str:
    """With its strides, and what lies in its gaps."""
    tensor = tensor.detach()
    has_own_strides = tensor.stride() == torch.empty(tensor.shape, device="meta").stride()
    if tensor.numel() and (tensor.storage_offset() or not has_own_strides):
        layout = f"{list(tensor.shape)}, {list(tensor.stride())}, {tensor.storage_offset()}"
        return f"{_tensor(whole_storage(tensor))}.as_strided({layout})"
    moved = "" if tensor.is_cpu else f'.to("{tensor.device.type}")'
    if not tensor.numel():
        return f"torch.empty({list(tensor.shape)}, dtype={tensor.dtype}){moved}"
    if tensor.numel() <= _MOST_WRITTEN_OUT:
        return f"torch.tensor({_code(tensor.tolist())}, dtype={tensor.dtype}){moved}"
    data = bytes(tensor.cpu().clone().untyped_storage().tolist())
    packed = base64.b64encode(zlib.compress(data)).decode()
    return f'unpacked("{packed}", {tensor.dtype}, {list(tensor.shape)}){moved}'
