"""Only platform.h knows of compilers and systems. tests/built/test_portable.py compiles."""

import re
import shutil

import pytest

from opgen.emit.cpp import text
from support.commands import invoke
from support.projects import ROOT

NOT_STANDARD = re.compile(
    r"""
      \b(?!__FILE__|__LINE__|__func__|__has_include)_[_A-Z]\w*  # the compiler's own names
    | \#\s*pragma\ (?!once).*
    | \[\[\w+::\w+
    | \b(?:asm|typeof|ssize_t|long\ double)\b
    | \#\s*include\ <(?!ATen/|c10/|torch/|Python\.h|omp\.h|cuda_runtime_api\.h).*\.h>
    """,
    re.VERBOSE,
)


def not_standard(paths):
    code = {path.name: re.sub("//.*", "", path.read_text()) for path in paths}
    return {name: found for name in code if (found := NOT_STANDARD.findall(code[name]))}


def test_the_runtime_and_the_templates():
    runtime = (ROOT / "codegen/opgen/runtime/cpp").glob("*/*")
    templates = [*ROOT.glob("templates/*.cpp.j2"), *ROOT.glob("templates/*.h.j2")]
    found = not_standard([*runtime, *templates])
    assert found.pop("platform.h") and found == {}


@pytest.mark.parametrize("name", ["zoo", "forms", "aten_zoo", "tuned"])
def test_what_is_printed(tmp_path, name):
    project = shutil.copytree(ROOT / "tests/projects" / name, tmp_path / name)
    invoke(project, "generate")
    generated = (project / "csrc/generated").rglob("*")
    found = not_standard(path for path in generated if path.suffix in (".h", ".cpp", ".cu"))
    assert found.pop("platform.h") and found == {}


def test_a_long_string_is_in_pieces_that_msvc_takes():
    pieces = text.string("é" * 10_000).split(" ")
    assert max(map(len, pieces)) < 16_380
    assert "".join(piece.strip('"') for piece in pieces) == r"\303\251" * 10_000


def test_no_value_is_named_like_a_macro_of_windows(tmp_path):
    spec = "namespace: m\nops:\n- func: near(Tensor x, float near, float far) -> Tensor\n"
    (tmp_path / "ops.yaml").write_text(spec)
    invoke(tmp_path, "generate")
    header = (tmp_path / "csrc/generated/kernels/near.h").read_text()
    assert "near(const at::Tensor& x, double near_, double far_);" in header
