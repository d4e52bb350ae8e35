"""A formula gives what Python gives for the same text: dtype, strides, every bit, or the error."""

import sys
from itertools import count

import pytest
import torch

from support.formulas import formulas
from support.projects import opgen, write
from support.targets import build_for

PER_OP = 50
SHARED = "Tensor u, Tensor v, Tensor w, Tensor k, int n, float a, Scalar s, bool flag, int[] sizes"
FILES = {
    "csrc/kernels.h": """
        #include <ATen/core/Tensor.h>
        namespace kernels {
        at::Tensor same(const at::Tensor& x, const auto&...) { return x; }
        }
        """,
    "python/formulas_kernels.py": """
        seen = []

        def same(x, *others):
            return x

        def probe(grad, value):
            seen.append(value)
            return grad
        """,
}
HEADER = """
namespace: formulas
build: {headers: [csrc/kernels.h]}
ops:
- func: probe(Tensor d, Tensor value) -> Tensor
  dispatch: {CPU: "formulas_kernels:probe"}
"""


def arguments(seed):
    generator = torch.Generator().manual_seed(seed)
    u, v, w = torch.randn(3, 3, 3, generator=generator, dtype=torch.float64)
    tensors = {"u": u, "v": v.T, "w": w[0].float(), "k": (w * 4).long()}
    numbers = [(3, 0.75, 2, True), (-7, -1.5, 0.25, False)][seed]
    return tensors | dict(zip(("n", "a", "s", "flag"), numbers, strict=True)) | {"sizes": [3, 3]}


def outcome(function):
    try:
        value = function()
    except Exception as error:
        return type(error)
    bits = value.resolve_conj().resolve_neg().double().nan_to_num(12345.0).tolist()
    return value.dtype, value.shape, value.stride(), bits


def in_python(text, seed):
    return outcome(lambda: eval(text, {"torch": torch, "N": 3, "D": 3, **arguments(seed)}))


def has_value(text):
    return all(isinstance(in_python(text, seed), tuple) for seed in (0, 1))


def entry(index, texts):
    inputs = ", ".join(f"Tensor x{i}" for i in range(len(texts)))
    lines = [
        f"- func: f{index}({inputs}, {SHARED}) -> Tensor",
        "  dispatch: {CPU: kernels::same}",
        "  tensors: {u: 'T[N, D]'}",
        "  derivatives:",
        "    u, v, w, k: non_differentiable",
        *(f"    x{i}: probe(grad, {text})" for i, text in enumerate(texts)),
    ]
    return "\n".join(lines) + "\n"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("target", ["native", "python"])
def test_the_table_and_random_formulas_against_python(target, tmp_path, quick_build):
    texts = formulas(has_value, count=250)
    groups = [texts[start : start + PER_OP] for start in range(0, len(texts), PER_OP)]
    write(tmp_path, FILES | {"ops.yaml": HEADER + "".join(map(entry, count(), groups))})
    package = build_for(target, tmp_path, "formulas", quick_build)
    assert "so Python runs it" not in opgen("check", cwd=tmp_path)

    def in_backward(index, position, seed):
        inputs = [torch.ones((), requires_grad=i == position) for i in range(len(groups[index]))]
        result = getattr(package, f"f{index}")(*inputs, **arguments(seed))
        is_python = isinstance(result.grad_fn, torch.autograd.function.BackwardCFunction)
        assert is_python == (target == "python")
        return outcome(lambda: result.backward() or sys.modules["formulas_kernels"].seen.pop())

    pairs = [
        (text, in_backward(index, position, seed), in_python(text, seed))
        for index, group in enumerate(groups)
        for position, text in enumerate(group)
        for seed in (0, 1)
    ]
    assert [pair for pair in pairs if pair[1] != pair[2]] == []
    assert sum(isinstance(pair[2], tuple) for pair in pairs[-500:]) > 350
