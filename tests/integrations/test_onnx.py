import importlib
import sys
from functools import partial

import pytest
import torch
from torch.export import Dim
from torch.testing import assert_close

from support.commands import outcomes
from support.differential import flat

# `make gpu` collects this file on machines that may lack them.
onnxruntime, opset18 = pytest.importorskip("onnxruntime"), pytest.importorskip("onnxscript").opset18


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.weight = function, torch.nn.Parameter(torch.linspace(1, 2, 4))

    def forward(self, x):
        return self.function(x, self.weight)


def exported(function, through=lambda model, *_, **__: model, rows=3, **options):
    model, inputs, shapes = Model(function).eval(), (torch.randn(rows, 4),), [{0: Dim("rows")}]
    source = through(model, inputs, dynamic_shapes=shapes)
    program = torch.onnx.export(source, inputs, dynamic_shapes=shapes, verbose=False, **options)
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    for rows in (3, 7):
        x = torch.randn(rows, 4)
        found = session.run(None, {session.get_inputs()[0].name: x.numpy()})
        assert_close(list(map(torch.from_numpy, found)), flat(model(x)))
    return [node.op_type for node in program.model_proto.graph.node]


def with_rules(parts, x, w):
    normed = parts.norm(x, w, eps=0.5)
    return [
        parts.product(normed, torch.ops.parts.product(x.t(), x)),
        parts.gate(x, w),
        parts.gate_(x.clone(), w),
        parts.gate(x, w.detach(), out=torch.empty_like(x)),
        parts.scale_(x.clone(), w),
        parts.twice(x[:2, :2]),
        parts.positives(x[:, 0]),
    ]


def test_a_plain_export_gives_the_same_results_at_other_sizes(parts):
    kinds = exported(lambda x, w: [*with_rules(parts, x, w), parts.tiled(x)])
    assert {"MatMul", "Sin", "Tile"} <= set(kinds)


def test_an_exported_program_keeps_the_ops_and_can_still_go_to_onnx(parts):
    def through(*arguments, **options):
        program = torch.export.export(*arguments, **options)
        assert "torch.ops.parts.norm" in program.run_decompositions().graph_module.code
        return program

    assert "MatMul" in exported(lambda x, w: with_rules(parts, x, w), through)


def test_each_result_is_a_tensor_of_its_own(parts):
    def function(x, w):
        a, b, same = parts.twins(given := x + w)
        return a.add_(1), b, same.add_(5), given

    assert "Add" in exported(function)


@pytest.mark.parametrize("length", [None, 1])
def test_later_code_sees_the_true_length_of_a_symbolic_result(parts, monkeypatch, length):
    def function(x, w):
        found = parts.distinct(x[:, 0].sign())
        return found, torch.ones(found.shape[0])

    kernels = importlib.import_module("parts.kernels")
    stated = partial(kernels.distinct_in_onnx, length=length)
    monkeypatch.setattr(kernels, "distinct_in_onnx", stated)
    assert "Unique" in exported(function)


def test_a_stated_length_that_depends_on_other_data_is_counted_too(parts, monkeypatch):
    kernels = importlib.import_module("parts.kernels")
    right = kernels.distinct_in_onnx
    monkeypatch.setattr(kernels, "distinct_in_onnx", lambda x: right(x, x.nonzero().shape[0]))
    assert outcomes(parts.folder / "ops.yaml", "distinct", checks=["onnx"]) == {"onnx": "ok"}


def test_the_true_length_after_a_mask(parts):
    def function(x, w):
        return torch.ones(parts.distinct(x[x > -1].sign()).shape[0])

    assert "Unique" in exported(function)


def test_a_dynamic_size_may_be_1_in_the_example(parts):
    assert "Sin" in exported(lambda x, w: parts.gate(parts.norm(x, w), x), rows=1)


def test_autocast_still_applies(parts):
    def under_autocast(x, w):
        with torch.autocast("cpu", torch.float16):
            return parts.product(x, torch.eye(4))

    assert "Cast" in exported(under_autocast)


@pytest.mark.parametrize("name", ["softmax", "accumulate"])
def test_without_the_key_the_error_names_the_op_and_the_key(parts, name):
    calls = {
        "softmax": lambda x, w: parts.softmax(x),
        "accumulate": lambda x, w: parts.accumulate(w.clone(), x),
    }
    with pytest.raises(torch.onnx.OnnxExporterError, match=rf"parts::{name} can't .* `onnx: "):
        exported(calls[name])


def test_a_translation_table_still_serves_an_op_without_the_key(parts):
    table = {torch.ops.parts.softmax.default: lambda x, dim=-1: opset18.Softmax(x, axis=dim)}
    assert exported(lambda x, w: parts.softmax(x), custom_translation_table=table) == ["Softmax"]


@pytest.mark.parametrize("route", ["wrapper", "torch.ops"])
def test_an_operator_of_a_later_opset_is_refused(parts, monkeypatch, route):
    def unique(x):
        return torch.onnx.ops.symbolic("Unique", (x,), dtype=x.dtype, shape=x.shape, version=19)

    monkeypatch.setattr(importlib.import_module("parts.kernels"), "distinct_in_onnx", unique)
    distinct = parts.distinct if route == "wrapper" else torch.ops.parts.distinct
    with pytest.raises(torch.onnx.OnnxExporterError, match=r"parts::distinct .* needs opset 19"):
        exported(lambda x, w: distinct(x[:, 0]), opset_version=18)


def test_the_rules_are_checked(parts):
    with pytest.raises(torch.onnx.OnnxExporterError, match=r"parts::norm: weight must be T\[D\]"):
        exported(lambda x, w: parts.norm(x, w[:1]))


@pytest.mark.parametrize("op", ["norm", "scale_", "distinct", "tiled"])
def test_the_onnx_check_passes(parts, op):
    assert outcomes(parts.folder / "ops.yaml", op, checks=["onnx"]) == {"onnx": "ok"}


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x[x > 0.5], "in ONNX Runtime, against eager, result is float32"),
        (lambda x: x.no_such_method(), "can't be exported: .* no attribute 'no_such_method'"),
    ],
)
def test_the_onnx_check_finds_a_wrong_function(parts, monkeypatch, function, message):
    right = importlib.import_module("parts.kernels").positives

    def either(x):
        return (function if torch.onnx.is_in_onnx_export() else right)(x)

    monkeypatch.setattr(parts.kernels, "positives", either)
    with pytest.raises(AssertionError, match=message):
        outcomes(parts.folder / "ops.yaml", "positives", checks=["onnx"])


def test_the_onnx_check_says_what_to_install(parts, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    found = outcomes(parts.folder / "ops.yaml", "norm", checks=["runs", "onnx"])
    assert found["onnx"] == "onnxruntime can't be imported: run `pip install onnxruntime`"
