"""How output reads. To accept a change: `OPGEN_UPDATE_GOLDEN=1 pytest tests/tool`."""

import os
import re
import shutil

import pytest

from opgen import __version__
from support.commands import invoke
from support.projects import ROOT

GOLDEN = ROOT / "tests/golden"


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
    # The checksums cover the runtime too, so they change with every edit to it.
    text = re.sub(r'checksum="\w+"', 'checksum="..."', (tmp_path / path).read_text())
    assert_matches(text.replace(__version__, "<version>"), GOLDEN / "showcase/expected" / name)


def test_the_table_of_check():
    assert_matches(invoke(GOLDEN / "showcase", "check"), GOLDEN / "showcase/expected/check.txt")


def test_every_mistake_prints_in_one_run_and_nothing_is_written(tmp_path):
    shutil.copy(GOLDEN / "mistakes/ops.yaml", tmp_path)
    assert_matches(invoke(tmp_path, "generate", code=1), GOLDEN / "mistakes/expected/errors.txt")
    assert os.listdir(tmp_path) == ["ops.yaml"]
