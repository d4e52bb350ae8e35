import io

import pytest
import torch
from torch import Tensor
from torch.testing import assert_close

from opgen.emit.python.signatures import function_name, wrapped_ops
from opgen.spec.analysis.project import load_project

pytestmark = [
    pytest.mark.torchscript,
    pytest.mark.filterwarnings("ignore:.*torch.jit.* is deprecated"),
]


def saved_and_loaded(program):
    torch.jit.save(program, file := io.BytesIO())
    return torch.jit.load(io.BytesIO(file.getvalue()))


def assert_both_agree(function, *shapes):
    def inputs(start):
        return [torch.rand(shape, generator=torch.manual_seed(start)) + 1 for shape in shapes]

    traced = torch.jit.trace(function, inputs(1), check_trace=False)
    for program in map(saved_and_loaded, (torch.jit.script(function), traced)):
        for _ in range(3):  # the later runs are optimised
            given, expected = inputs(2), inputs(2)
            assert_close((program(*given), given), (function(*expected), expected))


def assert_all_script(package):
    for op in wrapped_ops(load_project(package.spec)):
        saved_and_loaded(torch.jit.script(getattr(package._generated, function_name(op))))


def test_every_function_scripts(zoo):
    assert_all_script(zoo)


def test_every_function_of_the_other_forms_scripts(forms):
    assert_all_script(forms)


def test_keywords_defaults_and_overloads(zoo):
    def function(x: Tensor, y: Tensor):
        shaped, _ = zoo.shaped(x, None, size=3, step=2)
        first, _ = zoo.two(x, b=y[0])
        return [
            zoo.mul(y=x, x=y, a=2.0),
            zoo.lambda_(x[0], lambda_=3.0),
            zoo.gemm(x, y, out_dtype=torch.float64),
            zoo.add_out(x, y, out=torch.empty_like(x)),
            zoo.sevens([2, 1], device=torch.device("cpu")),
            zoo.last([None, x]),
            zoo.scaled(x),
            shaped,
            first,
        ]

    assert_both_agree(function, (2, 2), (2, 2))


def test_an_overload_stays_apart_from_its_lookalike(zoo):
    def function(a: Tensor, b: Tensor):
        return zoo.gemm_restored(a, b)

    square, wide = torch.ones(2, 2), torch.ones(2, 3)
    for program in (torch.jit.script(function), torch.jit.trace(function, (square, square))):
        with pytest.raises(RuntimeError, match=r"gemm.restored: b must be T\[N, N\]"):
            saved_and_loaded(program)(square, wide)


def test_writes_lists_and_variants(whole):
    assert_all_script(whole)

    def function(x: Tensor, y: Tensor, rate: Tensor):
        before = x * 2
        whole.step([y, x], [before, before], rate)
        after = x * 2
        whole.exp_(y)
        whole.wave_(x, y, shift=0.5)
        product, _ = whole.both(x, y, out=(torch.empty_like(x), torch.empty_like(x)))
        negated = whole.negate([None, x])[1]
        assert negated is not None
        return before, after, product, negated, whole.squares([x, None], y)

    assert_both_agree(function, (3,), (3,), ())


def test_gradients_and_modules(zoo):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight, self.last = torch.nn.Parameter(torch.full([2], 3.0)), zoo.exp

        def forward(self, x):
            return self.last(zoo.mul(x, self.weight)).sum()

    x = torch.tensor([0.0, 1.0])
    for program in map(saved_and_loaded, (torch.jit.script(Model()), torch.jit.trace(Model(), x))):
        program(x).backward()
        assert_close(program.weight.grad, x * (3 * x).exp())


def test_a_trace_fixes_no_number_that_depends_on_its_inputs(zoo):
    with pytest.raises(TypeError, match="sevens: size comes from a tensor or its shape"):
        torch.jit.trace(lambda x: zoo.sevens([x.shape[0]]), torch.ones(2))
    with pytest.raises(TypeError, match="mul: a comes from a tensor or its shape"):
        torch.jit.trace(lambda x: zoo.mul(x, x, x.sum()), torch.ones(2))
    with pytest.raises(TypeError, match="kept: is_borrowed comes from a tensor or its shape"):
        torch.jit.trace(lambda x: zoo.kept(x, x.shape[0] > 1), torch.ones(2))
    with pytest.raises(RuntimeError, match="ranks: result is no tensor"):
        torch.jit.trace(lambda x: x * zoo.ranks(x, x, x, x)[0], torch.ones(2))
    with pytest.warns(torch.jit.TracerWarning, match="narrow: a trace holds result as a constant"):
        torch.jit.trace(lambda x: x * zoo.narrow(3), torch.ones(2))
