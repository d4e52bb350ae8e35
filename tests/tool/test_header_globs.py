"""Globs in `build.headers`. tests/built/test_build.py compiles one."""

import re

import pytest

from opgen.project import steps
from support.commands import invoke
from support.projects import write

HEADERS = ["csrc/b.h", "csrc/a.h", "csrc/old/c.h", "csrc/x[1].hpp", "vendor/lib/d.h"]


def project_with(folder, build):
    op = "{func: f(Tensor x) -> Tensor, dispatch: {CPU: f}}"
    spec = f"namespace: m\nbuild: {{{build}}}\nops: [{op}]"
    return write(folder, {"ops.yaml": spec} | dict.fromkeys(HEADERS, ""))


def included(project):
    text = (project / "csrc/generated/host_calls.cpp").read_text()
    return " ".join(re.findall(r"#include (.*)", text)[1:]).replace('"', "")


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        ("headers: [csrc/*.h]", "csrc/a.h csrc/b.h"),
        ("headers: ['*.h']", "a.h b.h"),
        ("headers: [csrc/b.h, 'csrc/?.h']", "csrc/b.h csrc/a.h"),
        ("headers: [csrc/*.h, b.h]", "csrc/a.h csrc/b.h"),
        ("headers: [csrc/**/*.h]", "csrc/a.h csrc/b.h csrc/old/c.h"),
        ("headers: [csrc/**/*.h], exclude: [csrc/old, csrc/a.*]", "csrc/b.h"),
        ("headers: [<lib/*.h>, <vector>], include_dirs: [vendor]", "<lib/d.h> <vector>"),
        ("headers: ['csrc/x[1].hpp']", "csrc/x[1].hpp"),
    ],
)
def test_a_glob_gives_each_header_once(tmp_path, build, expected):
    invoke(project_with(tmp_path, build), "generate")
    assert included(tmp_path) == expected
    assert invoke(tmp_path, "generate") == "up to date\n"


@pytest.mark.parametrize("command", ["generate", "check"])
def test_a_glob_that_matches_nothing_is_named(tmp_path, command):
    output = invoke(project_with(tmp_path, "headers: [src/*.h]"), command, code=1)
    assert "ops.yaml: no file matches 'src/*.h' in build.headers" in output


def test_a_build_sees_a_new_header(tmp_path, monkeypatch):
    monkeypatch.setattr(steps, "compile_project", lambda manifest, _: manifest.package_dir)
    invoke(project_with(tmp_path, "headers: [csrc/*.h]"), "build")
    invoke(write(tmp_path, {"csrc/new.h": ""}), "build")
    assert included(tmp_path) == "csrc/a.h csrc/b.h csrc/new.h"


def test_a_header_that_both_keys_match_is_for_cuda(tmp_path):
    invoke(project_with(tmp_path, "headers: [csrc/*.h], cuda_headers: [csrc/a.h]"), "generate")
    text = (tmp_path / "csrc/generated/host_calls.cpp").read_text()
    assert '#include "csrc/b.h"\n#ifdef OPGEN_WITH_CUDA\n#include "csrc/a.h"\n#endif\n' in text
