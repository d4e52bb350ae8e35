"""The docs' instructions, followed as they are written."""

import os
import re
import sys
from pathlib import Path

import pytest

from support.docs import blocks
from support.projects import opgen, python_in, replace_in, run


def test_the_readme(bare, sources, tmp_path):
    install, python, cpp, _make = [c for _, kind, c in blocks("../README.md") if kind == "sh"]
    run("git", "clone", sources["git"].removeprefix("git+"), tmp_path / "clone")
    bare.run("sh", "-ec", install, cwd=tmp_path / "clone")
    assert bare.run("sh", "-ec", python).endswith("tensor([3., 3.])\n")
    assert " 0 failed, 1 skipped" in bare.run("sh", "-ec", cpp)


def test_the_tutorial(bare, sources):
    bare.install(sources["wheel"])
    folder, outputs = bare.folder, []
    for lead, language, code in blocks("tutorial.md"):
        if language == "sh":
            outputs.append(bare.run("sh", "-ec", code, cwd=folder))
            folder = bare.folder / "myops"
        elif language == "python" and not lead.startswith("Write"):
            # On torch 2.11, Inductor takes only one word for its compiler.
            outputs.append(bare.run(bare.python, "-c", code, env=bare.variables | {"CXX": None}))
        else:
            with (folder / lead.split("`")[1]).open("a" if "Add this" in lead else "w") as file:
                file.write(code)
    assert "CPU (stub)" in outputs[1]
    assert re.search(r"CPU \(stub\), else reference +fp32 +reference +reference", outputs[1])
    assert "18 passed, 0 failed, 3 skipped" in outputs[2]
    assert re.search(r"else reference +fp32 +yes +auto", outputs[4])
    assert "3 passed, 0 failed, 0 skipped" in outputs[4]
    assert len(outputs) == 5


def follow_the_triton_page(tmp_path):
    pytest.importorskip("triton")
    folder, outputs = tmp_path, []
    env = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for lead, language, code in blocks("triton.md"):
        if language == "sh":
            outputs.append(
                run("sh", "-ec", code.replace("pip install -e .", ""), cwd=folder, env=env)
            )
            folder = tmp_path / "myops"
        elif lead.startswith(("Add", "Write")):
            with (folder / lead.split("`")[1]).open("a") as file:
                file.write(code)
        else:
            outputs.append(
                python_in(folder, f"import os; os.environ['TRITON_INTERPRET'] = '1'\n{code}")
            )
    return outputs


@pytest.mark.toolchain
def test_the_triton_page_in_tritons_interpreter(tmp_path):
    outputs = follow_the_triton_page(tmp_path)
    assert "18 passed, 0 failed" in outputs[1]
    assert "1 passed, 0 failed" in outputs[3]
    assert len(outputs) == 5


@pytest.mark.gpu
def test_the_triton_page_on_a_gpu(tmp_path):
    follow_the_triton_page(tmp_path)
    project = tmp_path / "myops"
    replace_in(project / "ops.yaml", "CPU, CUDA: myops.triton", "CUDA: myops.triton")
    opgen("generate", cwd=project)
    assert " 0 failed, 0 skipped" in opgen("test", "--op", "silu_mul", cwd=project)
