"""Importing a package changes nothing for other libraries that it need not."""

import pytest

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

        def state():
            return config.check_custom_op_aliasing, torch.compiler.config.cache_key_tag

        class Watched(set):
            def discard(self, key):
                raise AssertionError(key)

        torch.library._impls = Watched(torch.library._impls)
        before, finders = state(), len(sys.meta_path)
        import one, two
        assert state() == before
        assert len(sys.meta_path) == finders + 1

        torch.compile(torch.sin, backend="aot_eager")(torch.ones(2))
        assert state() == before
        with config.patch(check_custom_op_aliasing=True):
            point = one.Point(torch.ones(3, 2))
            options = {"backend": "aot_eager", "fullgraph": True}
            assert torch.compile(lambda p: one.twice(p) + p, **options)(point).eq(3).all()
        """
    python_in(folder, script)


def test_the_cache_key_does_not_depend_on_the_order(folder):
    script = """
        import torch, {0}, {1}
        torch.compiler.config.cache_key_tag = "mine"
        for package in ({0}, {1}):
            torch.compile(package.twice, backend="eager", fullgraph=True)(torch.ones(1, 2))
            print(torch.compiler.config.cache_key_tag)
        """
    (one, first), (two, second) = (
        python_in(folder, script.format(*order)).splitlines()[-2:]
        for order in (("one", "two"), ("two", "one"))
    )
    assert first == second == f"{one} {two.removeprefix('mine ')}"
    assert one.startswith("mine opgen:one:") and two.startswith("mine opgen:two:")
