"""The printed functions work whatever the YAML calls its ops, arguments and dims."""

import keyword
import re

import pytest
import torch
import yaml

from opgen.emit.python.imports import RUNTIME_NAMES
from support.projects import ROOT, build_and_import, write

pytestmark = pytest.mark.python_target
KERNELS = """
    def scaled(x, y, *args, **kwargs):
        (factor,) = [*args, *kwargs.values()]
        return x * y * factor
    """


def names_that_the_generator_uses():
    source = "".join(p.read_text() for p in (ROOT / "codegen/opgen/emit/python").glob("*.py"))
    own = {pattern.format("x") for pattern in re.findall(r'\.local\(["\']([\w{}]+)', source)}
    assert {"batch", "needs_x", "x_meta"} <= own
    others = {
        "torch",
        "math",
        "library",
        "len",
        "list",
        "any",
        "max",
        "ctx",
        "lambda",
    }
    # In a formula these two mean a derivative.
    return sorted({*own, *others, *RUNTIME_NAMES, "F0", "F0_CPU", "f0_check"} - {"grad", "x_t"})


NAMES = names_that_the_generator_uses()


def entry(index, name):
    star = "*, " if index % 2 or keyword.iskeyword(name) else ""
    return {
        "func": f"f{index}(Tensor x, Tensor y, {star}float {name}=2.0) -> Tensor",
        "dispatch": {"CPU": "named_kernels:scaled"},
        "tensors": {"x, y, result": "T[..., D]"},
        "require": [f"{name} > 0", "D % 1 == 0"],
        "derivatives": {"x": f"grad * y * {name} * D / x.size(-1)", "y": f"grad * x * {name}"},
        "tangents": "auto",
    }


@pytest.fixture(scope="module")
def ops(tmp_path_factory):
    entries = [entry(*pair) for pair in enumerate(NAMES)]
    # An op's constant and functions have names too.
    for name in ("t", "d", "op", "layout", "f0_check", "after_autograd", "_late"):
        entries.append(entry(0, "a") | {"func": f"{name}(Tensor x, Tensor y, float a) -> Tensor"})
    spec = yaml.safe_dump({"namespace": "any_names", "abi": "python", "ops": entries})
    files = {"ops.yaml": spec, "python/named_kernels.py": KERNELS}
    build_and_import(write(tmp_path_factory.mktemp("any_names"), files), "any_names", {})
    return torch.ops.any_names


def check(function):
    x, y = torch.ones(2, 3, requires_grad=True), torch.full([3], 5.0)
    assert function(x, y).eq(15).all()
    assert torch.autograd.grad(function(x, y).sum(), x)[0].eq(15).all()
    assert torch.func.jvp(lambda x: function(x, y), (x,), (x,))[1].eq(15).all()
    assert function(x.to("meta"), y.to("meta")).shape == (2, 3)


def test_any_argument(ops):
    for index, name in enumerate(NAMES):
        op, key = getattr(ops, f"f{index}"), f"{name}_" if keyword.iskeyword(name) else name
        check(lambda x, y, op=op, key=key: op(x, y, **{key: 3.0}))
        with pytest.raises(RuntimeError, match=f"requires {name} > 0, but {key} = -1"):
            op(torch.ones(1), torch.ones(1), **{key: -1.0})


@pytest.mark.parametrize("name", ["t", "d", "op", "layout", "f0_check", "after_autograd", "_late"])
def test_any_op(ops, name):
    check(lambda x, y: getattr(ops, name)(x, y, 3.0))
