"""YAML as people type and save it."""

import re

import pytest

from opgen.spec.spec_file import digest
from support.commands import invoke
from support.projects import snapshot

CLEAN = """\
namespace: myops
ops:
  - func: axpy(Tensor x, Tensor on, bool no=False) -> Tensor
    dispatch: [CPU]
    dtypes: [float32, float16]
    tensors:
      x: T[N]
      on: T[N]
      result: T[N]
    strided: [on]
    autocast: fp32
"""


def generated(folder, content):
    folder.mkdir()
    (folder / "ops.yaml").write_bytes(content)
    invoke(folder, "generate")
    return {path: data for path, data in snapshot(folder).items() if path != "ops.yaml"}


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("Tensor on, ", "Tensor on,\n        ").encode(),
        CLEAN.replace("func: ", "func: >-\n      ").encode(),
        CLEAN.replace("ops:\n", "ops:  # mine\n\n").encode(),
    ],
    ids=["BOM", "CRLF", "UTF-16", "folded", "block", "comment"],
)
def test_the_same_output_as_a_clean_file(tmp_path, content):
    assert generated(tmp_path / "a", content) == generated(tmp_path / "b", CLEAN.encode())


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("float32", "torch.float32"),
        ("float32", "float"),
        ("float16", "half"),
        ("fp32", "FP32"),
        ("CPU", "cpu"),
        ("axpy", "myops::axpy"),
    ],
)
def test_other_spellings_mean_the_same(tmp_path, old, new):
    def without_digest(files):
        return {
            path: re.sub(rb"(spec_digest| checksum=).*", b"", data) for path, data in files.items()
        }

    spelled = generated(tmp_path / "a", CLEAN.replace(old, new).encode())
    assert without_digest(spelled) == without_digest(generated(tmp_path / "b", CLEAN.encode()))


@pytest.mark.parametrize(("old", "new"), [('"a b"', '"a  b"'), ("'a #b'", "'a #c'")])
def test_a_change_inside_a_string_counts(old, new):
    first, second = (CLEAN.replace("bool no=False", f"str s={text}") for text in (old, new))
    assert digest(first) != digest(second)
