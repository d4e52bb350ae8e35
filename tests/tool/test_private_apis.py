import re

import torch

from support.projects import ROOT

TOOL = ROOT / "codegen/opgen"
PRIVATE = TOOL / "runtime/python/private"


def test_only_the_private_modules_use_private_torch():
    private = re.compile(
        r"(?<![\w\"])torch[\w.]*\._(?!_)|from torch[\w.]* import _|\._(schema|version|base)\b"
    )
    users = [path for path in TOOL.rglob("*.py") if private.search(path.read_text())]
    assert PRIVATE / "dispatch.py" in users
    assert [path for path in users if "private" not in (path.parent.name, path.stem)] == []


def test_this_torch_has_everything_that_the_runtime_uses():
    source = "".join(path.read_text() for path in PRIVATE.glob("*.py"))
    paths = set(re.findall(r'(?:\b_C\.|find\("(?=\w+"\)))(\w[\w.]*)', source))
    assert len(paths) > 20
    for path in paths:
        owner = torch._C
        for name in path.split("."):
            assert hasattr(owner, name), path
            owner = getattr(owner, name)
