"""The files that go into the key of torch.compile's caches. test_python_abi.py has the caches."""

import importlib
import sys

import pytest

from opgen.runtime.python.integrations.sources import reach_of
from support.projects import write

HELPER = """
    import functools

    FACTOR = 2
    FACTORS = [2]

    def scale(x):
        return x

    class Scaler:
        def __call__(self, x):
            return x

    cached = functools.cache(scale)
    """
KERNELS = {
    "a function": "from helper import scale\nkernel = lambda x: scale(x)",
    "a module": "import helper\nkernel = lambda x: helper.scale(x)",
    "a list": "from helper import FACTORS as F\nkernel = lambda x: F[0] * x",
    "an import inside": "def kernel(x):\n    import helper\n    return helper.scale(x)",
    "through another": "import middle\nkernel = lambda x: middle.apply(x)",
    "a closure": "kernel = (lambda f: lambda x: f(x))(__import__('helper').scale)",
    "a default": "kernel = lambda x, f=__import__('helper').scale: f(x)",
    "a partial": "import functools\nkernel = functools.partial(__import__('helper').scale)",
    "an object": "f = __import__('helper').Scaler()\nkernel = lambda x: f(x)",
    "a cached function": "f = __import__('helper').cached\nkernel = lambda x: [f(y) for y in x]",
    "a table": "fs = {0: __import__('helper').scale}\nkernel = lambda x: fs[0](x)",
}


@pytest.mark.parametrize("kind", KERNELS)
def test_a_helper_is_found(tmp_path, monkeypatch, kind):
    files = {
        "helper.py": HELPER,
        "middle.py": "def apply(x):\n    from helper import scale\n",
        "unrelated.py": "",
        "kernels.py": f"import json, yaml\n{KERNELS[kind]}",
    }
    monkeypatch.syspath_prepend(write(tmp_path, files))
    try:
        found = reach_of(importlib.import_module("kernels").kernel).files
    finally:
        for name in files:
            sys.modules.pop(name.removesuffix(".py"), None)
    assert tmp_path / "helper.py" in found and tmp_path / "unrelated.py" not in found
    assert all(path.parent == tmp_path for path in found)


def test_what_is_loaded_counts_beside_the_files():
    def loaded(helper, factor):
        members = {"FACTOR": factor}
        exec(f"helper = lambda x: {helper}\nkernel = lambda x: helper(x) * FACTOR", members)
        return tuple(reach_of(members["kernel"]).loaded)

    assert loaded("x + 1", 2) == loaded("x + 1", 2)
    variants = [("x + 1", 2), ("x - 1", 2), ("x + 2", 2), ("x + 1", 3)]
    assert len({loaded(*variant) for variant in variants}) == 4
