"""A project made with a release builds after an upgrade, and gives the same results."""

import json

import pytest

from support.projects import opgen, run
from support.released import RELEASED, project_of_0_1_0

SIDE_BY_SIDE = """
import importlib, sys, torch

first, second = (importlib.import_module(name).scaled_add for name in sys.argv[1:])
def both(x):
    return first(second(x, x, 2), x, 3)

x = torch.ones(2, 3, requires_grad=True)
for function in (both, torch.vmap(both), torch.compile(both, fullgraph=True, backend="aot_eager")):
    result = function(x)
    assert result.eq(10).all() and torch.autograd.grad(result.sum(), x)[0].eq(10).all()
assert torch.func.jvp(both, (x,), (x,))[1].eq(10).all()
"""


def assert_same(actual, expected):
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        actual, expected = list(actual.values()), list(expected.values())
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    else:
        assert actual == (
            pytest.approx(expected, rel=1e-12) if type(expected) is float else expected
        )


def test_a_project_of_0_1_0_builds_and_gives_the_same_results(bare, tmp_path):
    project = project_of_0_1_0("zoo", tmp_path)
    opgen("generate", cwd=project)
    bare.install(project)
    output = bare.run(bare.python, "-W", "ignore", RELEASED / "0.1.0/calls.py")
    expected = (RELEASED / "0.1.0/results.json").read_text()
    assert_same(json.loads(output), json.loads(expected))


def test_two_packages_share_a_process(bare, tmp_path):
    opgen("generate", cwd=project_of_0_1_0("released", tmp_path))
    opgen("init", "current", cwd=tmp_path)
    for name in ("released", "current"):
        bare.install("--no-build-isolation", "-e", tmp_path / name)
    (binary,) = tmp_path.glob("current/python/current/*.so")
    assert "opgen::" not in run("nm", "--dynamic", "--defined-only", "--demangle", binary)
    for order in (("released", "current"), ("current", "released")):
        bare.run(bare.python, "-c", SIDE_BY_SIDE, *order)
