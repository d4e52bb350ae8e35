import re

import torch

from support.projects import ROOT

RUNTIME = ROOT / "codegen/opgen/runtime/python"


def test_only_the_private_modules_of_the_runtime_use_private_torch():
    private = re.compile(r"\btorch[\w.]*\._(?!_)|from torch[\w.]* import _")
    users = [path.name for path in RUNTIME.rglob("*.py") if private.search(path.read_text())]
    assert "private.py" in users
    assert [name for name in users if not name.startswith("private")] == []


def test_this_torch_has_everything_that_it_uses():
    source = "".join(path.read_text() for path in RUNTIME.glob("private*.py"))
    paths = set(re.findall(r'(?:\b_C\.|find\("(?=\w+"\)))(\w[\w.]*)', source))
    assert len(paths) > 20
    for path in paths:
        owner = torch._C
        for name in path.split("."):
            assert hasattr(owner, name), path
            owner = getattr(owner, name)
