"""Random ops that cross features, against plain torch. `--random-ops 500` tries more."""

import json
import sys
import types
from functools import partial

import pytest
import torch
from torch.testing import assert_close

from support import differential as observers
from support.differential import numbers
from support.projects import build_and_import, write
from support.random_ops import RandomOp

MODULE = "random_kernels"

pytestmark = pytest.mark.python_target


def pytest_generate_tests(metafunc):
    seeds = range(metafunc.config.getoption("random_ops"))
    metafunc.parametrize("op", [*map(RandomOp.draw, seeds)], ids=lambda op: op.name)


@pytest.fixture(scope="module")
def package(tmp_path_factory, pytestconfig):
    ops = [RandomOp.draw(seed) for seed in range(pytestconfig.getoption("random_ops"))]
    sys.modules[MODULE] = kernels = types.ModuleType(MODULE)
    for op in ops:
        vars(kernels).update({op.name: op.plain, f"{op.name}_kernel": op.run_kernel})
    spec = {"namespace": "random_ops", "abi": "python", "ops": [op.entry(MODULE) for op in ops]}
    folder = write(tmp_path_factory.mktemp("random"), {"ops.yaml": json.dumps(spec, indent=1)})
    return build_and_import(folder, "random_ops", {})


def functions(op, package, plain):
    """The op and its twin in plain torch. A gradient can't pass through `out=`."""
    if op.variant == "inplace":
        return getattr(package, f"{op.name}_"), lambda x, *rest: x.copy_(plain(x, *rest))
    return getattr(package, op.name), plain


def on_views(op, function, *inputs):
    """The results, and the tensors that the op may have written."""
    bases = [tensor * 1 for tensor in inputs]
    returned = function(*op.views(bases))
    return bases if returned is None else (returned, bases)


def new_inputs():
    return [numbers(3, 3, start=11 * index) for index in range(4)]


def values(f, inputs):
    return f(*inputs)


def both_modes(f, inputs):
    return observers.backward(f, inputs)[:2], observers.forward(f, inputs)


def per_sample(f, inputs):
    gradient = torch.func.grad(lambda *xs: observers.loss(f(*xs)), (0, 1, 2))
    return torch.vmap(gradient)(*(torch.stack([x, x / 2]) for x in inputs))


@pytest.mark.parametrize("observe", [values, both_modes, observers.batched, per_sample])
def test_against_plain_torch(package, op, observe):
    ours, plain = (partial(on_views, op, f) for f in functions(op, package, op.plain))
    assert_close(
        observe(ours, new_inputs()), observe(plain, new_inputs()), msg=lambda m: f"{op}: {m}"
    )


def test_compiled_with_the_written_tensors_as_inputs(package, op):
    def observe(function):
        return observers.gradients(partial(on_views, op, function), new_inputs())

    ours, plain = functions(op, package, op.plain)
    torch.compiler.reset()
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager_decomp_partition")
    assert_close(observe(compiled), observe(plain), msg=lambda m: f"{op}: {m}")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_under_autocast(package, op, dtype):
    def observe(function):
        with torch.autocast("cpu"):
            return on_views(op, function, *(x.to(dtype) for x in new_inputs()))

    ours, plain = functions(op, package, op.cast_by_hand)
    assert_close(observe(ours), observe(plain), msg=lambda m: f"{op}: {m}")
    if op.variant == "out":
        arguments = op.views([x.to(dtype) for x in new_inputs()])
        with torch.autocast("cpu"):
            found = ours(*arguments, out=torch.empty(0, dtype=dtype))
        assert_close(found, op.plain(*arguments))
