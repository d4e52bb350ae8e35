"""Numbers, devices and absent results, on their way to a kernel."""

from fractions import Fraction

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad

from support.differential import error_of


@pytest.mark.parametrize(
    "number", [torch.tensor(2.7), np.float32(2.7), np.array(2.7), Fraction(27, 10)], ids=repr
)
def test_a_fraction_is_no_int(edges, number):
    for name, given in (("n", number), ("sizes", [1, number])):
        with pytest.raises(TypeError, match=f"edges::numbers: {name} must be an int"):
            edges.numbers(torch.zeros(()), **{name: given})
    assert edges.numbers(torch.zeros(()), a=number) == 2.7


@pytest.mark.parametrize("number", [torch.tensor(2j), np.complex64(2j)], ids=repr)
def test_a_complex_number_is_no_float(edges, number):
    with pytest.raises(TypeError, match="edges::numbers: a must be a float"):
        edges.numbers(torch.zeros(()), a=number)


@pytest.mark.parametrize(
    "number", [torch.tensor(2), np.int32(2), np.uint64(2), np.array(2)], ids=repr
)
def test_an_integer_of_another_type_is_taken(edges, number):
    assert edges.numbers(torch.zeros(()), number, number, [number]) == 6


def test_a_number_has_no_tangent(edges):
    one = torch.ones(())
    with forward_ad.dual_level(), pytest.raises(TypeError, match="a must be a number, not a"):
        edges.numbers(one, a=forward_ad.make_dual(one, one))
    with pytest.raises(TypeError, match="a must be a number, not a"):
        torch.func.jvp(lambda a: edges.numbers(one, a=a), (one,), (one,))


def test_compiled_code_takes_the_same_numbers(edges):
    torch.compiler.reset()
    numbers = torch.compile(edges.numbers, backend="aot_eager", fullgraph=True, dynamic=True)
    assert numbers(torch.zeros(()), 2, 0.5, [3, 4]) == 9.5
    with pytest.raises(TypeError, match="n must be an int"):
        torch.compile(edges.numbers, backend="aot_eager")(torch.zeros(()), torch.tensor(2.7))


def test_the_default_device(edges):
    torch.compiler.reset()
    for ramp in (edges.ramp, torch.compile(edges.ramp, fullgraph=True, backend="aot_eager")):
        assert ramp(3).tolist() == [0, 1, 2]
        with torch.device("meta"):
            assert ramp(3).device == torch.arange(3).device == torch.device("meta")
            assert ramp(3, device=torch.device("cpu")).tolist() == [0, 1, 2]


def test_an_absent_result_is_an_empty_optional(edges):
    assert edges.maybe(torch.ones(()), False) == (0, None)
    assert edges.maybe(torch.ones(()), True) == (1, 0)


@pytest.mark.parametrize("bits", [63, 64, 10**12])
def test_a_power_that_overflows(edges, bits):
    found = error_of(lambda ops: ops.wide(torch.ones(1), bits), edges)
    assert found == (RuntimeError, "edges::wide: an expression overflows")
    assert edges.wide(torch.ones(1), 3).shape == (8,)


def test_in_a_formula_too(edges):
    with pytest.raises(RuntimeError, match="edges::shifted: an expression overflows"):
        edges.shifted(torch.ones((), requires_grad=True), 10**12).backward()
