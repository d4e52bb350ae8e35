"""Exports an op through its `onnx` function, and runs the model in ONNX Runtime."""

from __future__ import annotations

import importlib
import importlib.util
from functools import partial
from typing import Any

import torch

from opgen.runtime.python.values import by_label, replaced, show
from opgen.verify.conformance.compare import assert_agrees
from opgen.verify.conformance.outcome import Inconclusive, NotApplicable, Skip
from opgen.verify.conformance.rounding import Rounding
from opgen.verify.conformance.search import check_each
from opgen.verify.mismatch import Mismatch
from opgen.verify.sampling.samples import Samples
from opgen.verify.sampling.subject import Subject, Values, changed, copied, first_line

_PACKAGES = ("onnx", "onnxscript", "onnxruntime")
_NOT_IN_NUMPY = (torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2)
_MOST_MODELS = 3  # each takes a second or two


def onnx(subject: Subject, samples: Samples) -> str | None:
    if not subject.op.onnx or subject.op.is_only_for_effect:
        raise NotApplicable
    if absent := [name for name in _PACKAGES if importlib.util.find_spec(name) is None]:
        raise Skip(f"{', '.join(absent)} can't be imported: run `pip install {' '.join(absent)}`")
    sessions: dict[str, Any] = {}

    def check(values: Values) -> None:
        inputs = by_label(values, values)
        kind = _all_but_sizes(values)
        if kind not in sessions and len(sessions) >= _MOST_MODELS:
            raise NotApplicable
        eager = Rounding(subject, partial(_results, subject), values)
        if not (session := sessions.get(kind)):
            session = _session(subject, values)
            if all(size > 1 for tensor in inputs.values() for size in tensor.shape):
                sessions[kind] = session  # torch.export fixes any smaller size
        given = dict(zip(_input_names(inputs), inputs.values(), strict=True))
        if not all(_fits(given[one.name], one.shape) for one in session.get_inputs()):
            raise NotApplicable
        tensors = (*inputs.values(), *eager.expected.values())
        if foreign := next((t.dtype for t in tensors if t.dtype in _NOT_IN_NUMPY), None):
            raise Inconclusive(
                f"it exports, but ONNX Runtime's Python API takes no {show(foreign)}:"
                " let the op take float32"
            )
        feeds = {one.name: given[one.name].cpu().numpy() for one in session.get_inputs()}
        outputs = map(torch.from_numpy, session.run(None, feeds))
        actual = dict(zip(eager.expected, outputs, strict=True))
        if subject.op.draws_numbers:
            ours, theirs = (show(list(one.values())) for one in (actual, eager.expected))
            if ours != theirs:
                raise Mismatch(f"ONNX Runtime gives {ours}, and eager {theirs}")
        else:
            assert_agrees(actual, eager, "in ONNX Runtime, against eager")

    plain = samples.small[0]
    resized = (samples.resized(plain, {name: 9}) for name in plain.plan.sizes)
    check_each(samples, [plain, *filter(None, resized), *samples.small[1:]], check)
    if subject.op.draws_numbers:
        return "`onnx` saw only dtypes and shapes, as the op is random"
    return None


def _results(subject: Subject, values: Values) -> Values:
    return _outputs(subject, subject.run(values, subject.wrapper))


def _outputs(subject: Subject, results: Values) -> Values:
    """The result tensors. A dynamic one adds ones in its shape, to expose a false length."""
    tensors = by_label(results, results)
    sized = tensors.items() if subject.op.has_data_dependent_shape else ()
    return tensors | {f"ones in the shape of {label}": torch.ones(t.shape) for label, t in sized}


def _all_but_sizes(values: Values) -> str:
    """A key that is the same for the calls that can share a model."""
    return repr(changed(values, lambda tensor: (tensor.dtype, tensor.dim(), tensor.numel() == 0)))


def _input_names(inputs: Values) -> list[str]:
    return [f"input_{index}" for index in range(len(inputs))]


def _fits(tensor: torch.Tensor, shape: list[int | str | None]) -> bool:
    return all(
        not isinstance(n, int) or n == size for n, size in zip(shape, tensor.shape, strict=True)
    )


def _session(subject: Subject, values: Values) -> Any:
    inputs = by_label(changed(values, copied), values)

    class Model(torch.nn.Module):
        def forward(self, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
            given = replaced(values, dict(zip(inputs, map(torch.clone, tensors), strict=True)))
            results = subject.run_as_given(given, subject.wrapper)
            return list(_outputs(subject, results).values())

    shapes = [dict.fromkeys(range(t.dim()), torch.export.Dim.AUTO) for t in inputs.values()]
    try:
        program: Any = torch.onnx.export(
            Model().eval(),
            (list(inputs.values()),),
            input_names=_input_names(inputs),
            dynamic_shapes=[shapes],
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        cause: Exception = error
        while isinstance(cause.__cause__, Exception):
            cause = cause.__cause__
        raise Mismatch(f"{subject.op.onnx} can't be exported: {first_line(cause)}") from error
    runtime = importlib.import_module("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    try:
        return runtime.InferenceSession(program.model_proto.SerializeToString(), options)
    except runtime.capi.onnxruntime_pybind11_state.NotImplemented as error:
        raise Skip(f"it exports, but ONNX Runtime lacks a kernel: {first_line(error)}") from error
