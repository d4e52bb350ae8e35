"""How output reads. To accept a change: `OPGEN_UPDATE_GOLDEN=1 pytest tests/tool`."""

import os
import re
import shutil
import sys

import pytest

from opgen import __version__
from support.commands import invoke
from support.projects import ROOT, run

GOLDEN = ROOT / "tests/golden"
EXAMPLE = ROOT / "examples/scale_rows"


def readable(path):
    """The checksums cover the runtime too, so they change with every edit to it."""
    text = re.sub(r'checksum="\w+"', 'checksum="..."', path.read_text())
    return text.replace(__version__, "<version>")


def assert_matches(text, expected):
    if os.environ.get("OPGEN_UPDATE_GOLDEN"):
        expected.parent.mkdir(exist_ok=True)
        expected.write_text(text)
    assert text == expected.read_text()


@pytest.mark.parametrize(
    "path",
    [
        "csrc/generated/ops/box_pool.cpp",
        "csrc/generated/kernels/box_pool.h",
        "csrc/cuda/box_pool.cu",
        "python/myops/_generated/__init__.py",
        "python/myops/_generated/_ops.py",
    ],
)
def test_generated_code(tmp_path, path):
    shutil.copy(GOLDEN / "showcase/ops.yaml", tmp_path)
    invoke(tmp_path, "generate")
    name = os.path.basename(path) + ".txt"
    assert_matches(readable(tmp_path / path), GOLDEN / "showcase/expected" / name)


@pytest.mark.parametrize("name", ["_ops.py", "__init__.py"])
def test_the_example_shows_what_is_generated(tmp_path, name):
    shutil.copy(EXAMPLE / "ops.yaml", tmp_path)
    invoke(tmp_path, "generate")
    text = readable(tmp_path / "python/scale_rows/_generated" / name)
    assert_matches(text, EXAMPLE / "generated" / name)


def test_the_example_runs_as_its_readme_says(tmp_path):
    folder = shutil.copytree(EXAMPLE, tmp_path / "example")
    commands = re.search(r"```sh\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)[1]
    path = {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    assert "[0., 1., 2.]])" in run("bash", "-ec", commands, cwd=folder, env=path)


def test_the_table_of_check():
    assert_matches(invoke(GOLDEN / "showcase", "check"), GOLDEN / "showcase/expected/check.txt")


def test_every_mistake_prints_in_one_run_and_nothing_is_written(tmp_path):
    shutil.copy(GOLDEN / "mistakes/ops.yaml", tmp_path)
    assert_matches(invoke(tmp_path, "generate", code=1), GOLDEN / "mistakes/expected/errors.txt")
    assert os.listdir(tmp_path) == ["ops.yaml"]
