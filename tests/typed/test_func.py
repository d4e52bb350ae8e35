from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close

from opgen import func


class Unit(torch.Tensor):
    """Not one of opgen's."""


def metres(*shape):
    tensor = torch.randn(shape).as_subclass(Unit)
    tensor.unit = "m"
    return tensor


USES = {
    "grad": lambda lib, f, x: lib.grad(f)(x),
    "vjp": lambda lib, f, x: lib.vjp(f, x)[1](torch.ones(())),
    "jvp": lambda lib, f, x: lib.jvp(f, primals=(x,), tangents=(x,)),
    "jacrev": lambda lib, f, x: lib.jacrev(f, chunk_size=2)(x),
    "jacfwd": lambda lib, f, x: lib.jacfwd(func=f)(x),
    "hessian": lambda lib, f, x: lib.hessian(f)(x),
    "vmap": lambda lib, f, x: lib.vmap(f)(x),
    "nested": lambda lib, f, x: lib.vmap(lib.jacfwd(lib.grad(f)))(x),
}


@pytest.mark.parametrize("name", USES)
def test_arguments_keep_class_and_attributes_in_containers_and_threads(name):
    def value(tree):
        return (tree["a"][0].sin() * tree["b"]).sum().as_subclass(torch.Tensor)

    def checked(tree):
        assert (type(tree["a"][0]), tree["a"][0].unit, type(tree["b"])) == (Unit, "m", torch.Tensor)
        return value(tree)

    trees = [{"a": [metres(2, 3)], "b": torch.randn(2, 3)} for _ in range(16)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda tree: USES[name](func, checked, tree), trees))
    for tree, result in zip(trees, results, strict=True):
        plain = {"a": [tree["a"][0].as_subclass(torch.Tensor)], "b": tree["b"]}
        assert_close(result, USES[name](torch.func, value, plain))


def test_values_come_back_typed_and_derivatives_plain():
    x = metres(2, 3)
    assert func.vmap(lambda x, scale: x)(x, scale=x).unit == "m"
    output, tangent, aux = func.jvp(lambda x: (x, x), (x,), (x,), has_aux=True)
    assert [type(output), type(tangent), type(aux)] == [Unit, torch.Tensor, Unit]
    assert type(func.jacrev(lambda x: x)(x)) is torch.Tensor


def test_retain_types_fits_another_transform():
    transformed = func.retain_types(torch.func.grad_and_value)(lambda x: x.sum() * len(x.unit))
    assert transformed(metres(2))[0].tolist() == [1, 1]


def test_pyposes_lie_tensor_from_8_threads(pypose):
    def run(pose):
        def act(rotation):
            assert rotation.ltype is pypose.SO3_type
            return rotation.Act(torch.ones(3))

        assert_close(func.vmap(act)(pose), act(pose))
        return func.jacrev(act)(pose[0]), torch.autograd.functional.jacobian(act, pose[0])

    with ThreadPoolExecutor(8) as pool:
        for ours, expected in pool.map(run, [pypose.randn_SO3(4) for _ in range(32)]):
            assert_close(ours, expected.as_subclass(torch.Tensor))
