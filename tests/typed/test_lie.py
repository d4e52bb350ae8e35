import math
import re

import pytest
import torch
from torch.testing import assert_close

from support.projects import opgen, python_in


def vectors(*angles):
    axes = torch.nn.functional.normalize(torch.randn(len(angles), 3, dtype=torch.float64), dim=1)
    return axes * torch.tensor(angles, dtype=torch.float64)[:, None]


def test_opgen_test_is_green(lie, lie_folder):
    output = opgen("test", cwd=lie_folder)
    assert not re.search(r"skipped \((?!no GPU|`offsets` needs a call that fills)", output)


def test_values_agree_with_pyposes(lie, pypose):
    x, y, points = vectors(0.1, 1, 2, 3, 5)[:, None], vectors(0.5, 4), vectors(1, 2)
    a, b = lie.exp(x), lie.exp(y)
    p, q = pypose.so3(x).Exp(), pypose.so3(y).Exp()
    ours = (a, a.log(), a.inverse(), a @ b, a.act(points))
    for found, expected in zip(ours, (p, p.Log(), p.Inv(), p @ q, p.Act(points)), strict=True):
        assert_close(found.as_subclass(torch.Tensor), expected.as_subclass(torch.Tensor))


@pytest.mark.parametrize("angle", [0, 1e-200, 1e-9, 1e-4, 0.199, 0.2, 0.999, 1.001, math.pi - 1e-9])
def test_log_undoes_exp_near_0_and_pi_up_to_second_order(lie, angle):
    (x,) = vectors(angle)

    def round_trip(x):
        return lie.exp(x).log().plain()

    assert_close(round_trip(x), x, rtol=1e-14, atol=0)
    assert_close(torch.func.jacrev(round_trip)(x), torch.eye(3).double(), rtol=0, atol=1e-13)
    assert torch.func.hessian(round_trip)(x).abs().max() < 1e-11


def test_gauss_newton_finds_the_rotation_without_opgen(lie, lie_folder):
    script = "import sys, runpy; sys.modules['opgen'] = None; import lie.parallel\n"
    output = python_in(
        lie_folder, script + "runpy.run_path('fit_rotation.py', run_name='__main__')"
    )
    assert float(re.search(r"error (\S+) radians", output)[1]) < 0.005


def test_methods_and_operators_mean_the_same_compiled(lie):
    def function(x, q):
        return (x.exp() @ q.inverse()).log()

    x = lie.so3(vectors(1, 2, 3, 4))
    result = torch.compile(function, fullgraph=True)(x, x[[1, 2, 3, 0]].exp())
    assert type(result) is lie.so3
    assert_close(result, function(x, x[[1, 2, 3, 0]].exp()))
