"""What generation puts on the fast path, and what `opgen check` says of it."""

import pytest

from opgen.emit.cpp.fast_path import choose_fast_path
from opgen.emit.project import emit
from opgen.spec.analysis.project import load_project, read_project
from support.commands import invoke
from support.projects import ROOT, write

SPEC = """\
namespace: m
ops:
- func: f(Tensor x, int n, float a, Scalar s, Tensor[] xs) -> Tensor
  tensors:
    x, result: T[N, D]
  derivatives:
    xs: non_differentiable
    x: {}
"""


def chosen(formula):
    project = read_project(SPEC.format(formula).encode())
    return choose_fast_path(project, project.ops[0])


def test_every_cpp_op_of_the_reference_library_is_wholly_on_it():
    project = load_project(ROOT / "ops.yaml")
    paths = {op.schema.name: choose_fast_path(project, op) for op in project.ops}
    assert [name for name, path in paths.items() if path is None or path.left_out] == [
        "_deform_conv2d_jvp",
        "_deform_conv2d_backward_jvp",
    ]


@pytest.mark.parametrize(
    ("formula", "why"),
    [
        ("grad * x.norm(dim=-1)", "calls torch.Tensor.norm"),
        ("grad.sum(axis=0)", "calls torch.Tensor.sum in this way"),
        ("grad * (s + 1)", "computes with a Scalar"),
        ("grad * (1 if n > 0 else 0.5)", "chooses between numbers of different types"),
        ("grad * (a % 2)", "has `%` of floats"),
        ("grad * a ** 0.5", "has a power that may be a fraction or complex"),
        ("grad * 2 ** x", "has `**` between a number and a tensor"),
        ("grad * xs[0]", "depends on the list xs"),
        ("grad * len(xs)", "depends on the list xs"),
        ("grad * n ** 9", "has integer arithmetic that may overflow"),
    ],
)
def test_check_says_why_python_runs_a_formula(tmp_path, formula, why):
    output = invoke(write(tmp_path, {"ops.yaml": SPEC.format(formula)}), "check")
    assert "  partly\n" in output
    assert f"f: the formula for x {why}, so Python runs it" in output


@pytest.mark.parametrize(
    ("formula", "limit"),
    [("grad * n", 0), ("grad / (N * D)", 2**24), ("grad / (N * D * n)", 2**17)],
)
def test_integer_arithmetic_bounds_the_sizes_that_cpp_takes(formula, limit):
    assert [fast.integer_limit for fast in chosen(formula).formulas] == [limit]


def test_nested_abs_makes_code_in_proportion():
    def size(depth):
        formula = "grad * " + "abs(" * depth + "n" + ")" * depth
        return sum(map(len, emit(read_project(SPEC.format(formula).encode())).generated.values()))

    assert size(30) - size(1) < 1000


def test_check_names_each_op_whose_higher_derivative_raises():
    notes = invoke(ROOT / "tests/projects/edges", "check").splitlines()
    refused = [note.partition(":")[0] for note in notes if "a higher derivative raises" in note]
    assert refused == ["exp", "exp.again", "_with_slope"]
    assert any(note.startswith("exp: the formula for x varies through y of _") for note in notes)
