"""Importing a package changes nothing for other libraries that it need not."""

import re

import pytest
import torch

from support.commands import invoke
from support.projects import python_in, write

SPEC = """
    namespace: {name}
    abi: python
    types:
      Point: {{dims: [2]}}
    ops:
      - func: twice(Tensor x) -> Tensor
        dispatch: {{CPU: "{name}.kernels:twice"}}
        tensors:
          x, result: T[N, 2]
        derivatives: {{x: 2 * grad}}
        tangents: auto
    """
pytestmark = pytest.mark.python_target


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """It has the packages `one` and `two`."""
    folder = tmp_path_factory.mktemp("neighbours")
    for name in ("one", "two"):
        kernels = "def twice(x):\n    return x * 2\n"
        files = {"ops.yaml": SPEC.format(name=name), f"python/{name}/kernels.py": kernels}
        invoke(write(folder / name, files), "generate")
    (folder / "python").mkdir()
    for name in ("one", "two"):
        (folder / "python" / name).symlink_to(folder / name / "python" / name)
    return folder


def test_torch_is_left_as_it_was_and_types_still_compile(folder):
    script = """
        import sys, torch, torch._functorch.config as config

        class Watched(set):
            def discard(self, key):
                raise AssertionError(key)

        torch.library._impls = Watched(torch.library._impls)
        checks_aliasing, finders = config.check_custom_op_aliasing, len(sys.meta_path)
        import one, two
        assert config.check_custom_op_aliasing == checks_aliasing
        assert len(sys.meta_path) == finders + 1

        with config.patch(check_custom_op_aliasing=True):
            point = one.Point(torch.ones(3, 2))
            options = {"backend": "aot_eager", "fullgraph": True}
            assert torch.compile(lambda p: one.twice(p) + p, **options)(point).eq(3).all()
        """
    python_in(folder, script)


def test_the_cache_key_does_not_depend_on_the_order(folder):
    script = """
        import torch
        torch.compiler.config.cache_key_tag = "mine"
        import {0}, {1}
        on_import = torch.compiler.config.cache_key_tag
        torch.compile({0}.twice, backend="eager", fullgraph=True)(torch.ones(1, 2))
        assert torch.compiler.config.cache_key_tag == on_import
        print(on_import)
        """
    orders = ("one", "two"), ("two", "one")
    (tag,) = {python_in(folder, script.format(*order)).splitlines()[-1] for order in orders}
    assert re.fullmatch(r"mine opgen:one:\w{16} opgen:two:\w{16}", tag)


def test_a_loaded_program_that_opens_a_dual_level_keeps_its_tangent(folder, tmp_path):
    """Nothing in the process that loads it has seen a tangent, or knows of the level."""
    save = f"""
        import torch, one
        from torch.autograd import forward_ad

        class Tangent(torch.nn.Module):
            def forward(self, x):
                with forward_ad.dual_level():
                    dual = forward_ad.make_dual(x, x + 0)
                    return forward_ad.unpack_dual(one.twice(dual) + dual).tangent

        torch.export.save(torch.export.export(Tangent(), (torch.ones(1, 2),)), "{tmp_path}/p.pt2")
        """
    load = f"""
        import torch, one
        print(torch.export.load("{tmp_path}/p.pt2").module()(torch.ones(1, 2)).tolist())
        """
    if torch.__version__ < "2.14":
        pytest.skip("this torch can't export a dual level")
    python_in(folder, save)
    assert "[[3.0, 3.0]]" in python_in(folder, load)
