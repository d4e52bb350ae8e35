"""What users made with a release keeps working.

zoo.tar.xz is a whole project as release 26dfd0d generated it, init.tar.xz is one from its
`opgen init`, and specs.tar.xz has that release's other ops.yaml files.
"""

import json
import shutil

import pytest

from support.commands import invoke
from support.projects import ROOT, opgen, run

RELEASED = ROOT / "tests/released"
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


def test_a_released_project_builds_and_gives_the_same_results(bare, sources, tmp_path):
    shutil.unpack_archive(RELEASED / "zoo.tar.xz", tmp_path)
    bare.install(sources["wheel"])
    bare.install(tmp_path / "zoo")  # through the backend that it carries, which regenerates it
    assert not (tmp_path / "zoo/csrc/generated/opgen/overloads.ipp").exists()
    output = bare.run(bare.python, "-W", "ignore", RELEASED / "calls.py")
    assert_same(json.loads(output), json.loads((RELEASED / "results.json").read_text()))


def test_packages_of_two_versions_share_a_process(bare, tmp_path):
    shutil.unpack_archive(RELEASED / "init.tar.xz", tmp_path)
    opgen("init", "current", cwd=tmp_path)
    for name in ("released", "current"):
        bare.install("--no-build-isolation", "-e", tmp_path / name)  # each by its own backend
    assert (tmp_path / "released/csrc/generated/opgen/values.ipp").exists()
    (binary,) = tmp_path.glob("current/python/current/*.so")
    assert "opgen::" not in run("nm", "--dynamic", "--defined-only", "--demangle", binary)
    for order in (("released", "current"), ("current", "released")):
        bare.run(bare.python, "-c", SIDE_BY_SIDE, *order)


def test_released_files_generate(tmp_path):
    shutil.unpack_archive(RELEASED / "specs.tar.xz", tmp_path)
    specs = sorted(tmp_path.rglob("ops.yaml"))
    assert len(specs) == 4
    for spec in specs:
        assert "written" in invoke(spec.parent, "generate")
