"""What users made with a release keeps working.

zoo.tar.xz is a whole project as release 26dfd0d generated it, and specs.tar.xz has that release's
other ops.yaml files.
"""

import json
import shutil

import pytest

from support.commands import invoke
from support.projects import ROOT

RELEASED = ROOT / "tests/released"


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


def test_released_files_generate(tmp_path):
    shutil.unpack_archive(RELEASED / "specs.tar.xz", tmp_path)
    specs = sorted(tmp_path.rglob("ops.yaml"))
    assert len(specs) == 4
    for spec in specs:
        assert "written" in invoke(spec.parent, "generate")
