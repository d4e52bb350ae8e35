"""docs/migrating.md, followed as it is written."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from support.projects import ROOT, run

CALLS = {
    "soft": "x, s = torch.arange(6.).view(2, 3), torch.empty(2); soft.row_sums(x, s);"
    " print(s, soft.shrink(x), soft.shrink(x, margin=2))",
    "gated": "x = torch.arange(4., requires_grad=True); y = gated.gate(x);"
    " print(y.tolist(), gated.square(x, 2.).tolist(), torch.autograd.grad(y.sum(), x))",
}


def steps(name):
    sections = (ROOT / "docs/migrating.md").read_text().split("\n## ")
    (section,) = [text for text in sections if f"tests/projects/{name})" in text]
    return re.findall(r"```(\w+)\n(.*?)```", section, re.DOTALL)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.toolchain
def test_an_extension_moves_over(tmp_path, quick_build, name):
    folder = shutil.copytree(ROOT / "tests/projects" / name, tmp_path / name)
    (source,) = folder.glob("*/*.cpp")
    kernels = re.split(r"PYBIND11_MODULE|TORCH_LIBRARY", source.read_text())[0]
    env = quick_build | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    env |= {"PYTHONPATH": "src"}  # as if it were installed

    def results():
        script = f"import sys, torch; sys.path.append('src'); import {name}; {CALLS[name]}"
        return run(sys.executable, "-c", script, cwd=folder)

    unoptimised = {"PATH": env["PATH"], "CXXFLAGS": "-O0 -g0", "CFLAGS": "-O0 -g0"}
    run(sys.executable, "setup.py", "build_ext", "--inplace", cwd=folder, env=unoptimised)
    before, output = results(), ""
    for language, code in steps(name):
        if language == "sh":
            output = run("sh", "-ec", code, cwd=folder, env=env)
            continue
        draft = (folder / "ops.yaml").read_text()
        not_added = re.sub(r"(?m)^    \w.*# added\n(      .*\n)*", "", code)
        assert yaml.safe_load(draft)["ops"] == yaml.safe_load(not_added)["ops"]
        (folder / "ops.yaml").write_text(draft.partition("\nops:")[0] + f"\n{code}")
    assert "2 passed, 0 failed" in output and output.count(" 0 failed") == 2
    assert results() == before
    assert source.read_text() == kernels
