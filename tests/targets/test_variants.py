"""`autogen`, held to the conventions of torch's own `out=` and in-place ops."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.testing import assert_close

from opgen.verify.bench.memory import peak_bytes
from support.differential import error_of, numbers

X, W = numbers(2, 3), numbers(3, start=5)
EXPECTED = torch.sin(X * W)


def test_schemas(whole):
    def schema(overload):
        return str(overload._schema).partition("::")[2]

    assert schema(whole.ops.wave.out) == (
        "wave.out(Tensor x, Tensor w, *, float shift=0., Tensor(a!) out) -> Tensor(a!)"
    )
    assert schema(whole.ops.wave_.default) == (
        "wave_(Tensor(a!) x, Tensor w, *, float shift=0.) -> Tensor(a!)"
    )
    assert schema(whole.ops.both.out).endswith(
        "*, Tensor(a!) out0, Tensor(b!) out1) -> (Tensor(a!), Tensor(b!))"
    )


BUFFERS = {
    "fitting": lambda: X.new_ones(2, 3),
    "empty": lambda: X.new_ones(0),
    "transposed": lambda: X.new_ones(3, 2).T,
    "with gaps": lambda: X.new_ones(2, 6)[:, ::2],
    "at an odd offset": lambda: X.new_ones(7)[1:].view(2, 3),
    "negated": lambda: X.new_ones(2, 3)._neg_view(),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("buffer", BUFFERS)
def test_out_is_filled_and_returned(whole, plain, buffer):
    for op in ("wave", "norm"):
        out, model = BUFFERS[buffer](), torch.mul(X, W, out=BUFFERS[buffer]())
        assert getattr(whole, op)(X, W, out=out) is out
        assert_close(out, getattr(plain, op)(X, W))
        assert out.stride() == model.stride() and out._version > 0


def test_a_structured_kernel_writes_straight_into_a_fitting_buffer(whole):
    x, out = torch.ones(10_000), torch.ones(10_000)
    assert peak_bytes(lambda: whole.wave(x, x, out=out), "cpu") < 100
    assert peak_bytes(lambda: whole.wave(x, x, out=out.resize_(0)), "cpu") < 100
    assert_close(out, x.sin())


def test_a_buffer_is_first_filled_as_the_rule_says(whole):
    assert_close(whole.gather(X, out=X.new_ones(3)), X.sum(0))


def test_a_buffer_of_another_shape_is_resized_with_a_warning(whole):
    with pytest.warns(UserWarning, match="An output with one or more elements was resized"):
        assert_close(whole.wave(X, W, out=X.new_ones(2)), EXPECTED)


def test_out_may_be_an_input(whole):
    x, y = X.clone(), X + 1
    whole.both(x, y, out=(x, y))
    assert_close((x, y), (X * (X + 1), X * X))


def test_several_results_take_a_tuple(whole):
    outs = X.new_ones(0), (base := X.new_ones(2, 2, 3))[0]
    returned = whole.both(X, X + 1, out=outs)
    assert all(a is b for a, b in zip(returned, outs, strict=True))
    assert_close((outs[0], base[0]), (X * (X + 1), X * X))
    with pytest.raises(TypeError, match="both: out must be a tuple of 2 tensors"):
        whole.both(X, X, out=X.new_ones(2, 2, 3))
    with pytest.raises(RuntimeError, match="Expected out1 tensor to have dtype float64"):
        whole.both(X, X, out=(first := X.new_ones(0), torch.ones(0)))
    assert first.shape == (0,)


def with_tangent(function):
    with forward_ad.dual_level():
        function(forward_ad.make_dual(X, X), W, out=X.new_ones(0))


def inference_buffer(function):
    with torch.inference_mode():
        out = X.new_ones(2, 3)
    function(X, W, out=out)


TORCHS_ERRORS = [
    (
        "don't support automatic differentiation",
        lambda f: f(X.clone().requires_grad_(), W, out=X + 1),
    ),
    ("don't support automatic differentiation", lambda f: f(X, W, out=(X + 1).requires_grad_())),
    ("does not support it because it is an out= function", with_tangent),
    ("Inplace update to inference tensor", inference_buffer),
    ("more than one element of the written-to", lambda f: f(X, W, out=W.clone().expand(2, 3))),
    ("some elements of the input tensor", lambda f: f((t := numbers(4))[1:], W, out=t[:-1])),
]


@pytest.mark.parametrize(("words", "call"), TORCHS_ERRORS, ids=range(len(TORCHS_ERRORS)))
def test_errors_that_torch_has_too(whole, words, call):
    (kind, message), expected = (error_of(call, op) for op in (whole.wave, torch.mul))
    assert kind is expected[0]
    assert words in message and words in expected[1]


def test_out_needs_the_exact_dtype_and_device(whole):
    for op in (whole.wave, whole.norm):
        with pytest.raises(RuntimeError, match="to have dtype float64, but got float32 instead"):
            op(X, W, out=torch.ones(2, 3))
        with pytest.raises(RuntimeError, match="to have device cpu, but got meta instead"):
            op(X, W, out=X.to("meta"))


def test_out_takes_what_requires_grad_under_no_grad(whole):
    with torch.no_grad():
        assert_close(whole.wave(X.clone().requires_grad_(), W, out=X + 1), EXPECTED)


def test_variants_are_not_autocast(whole):
    x = torch.ones(3, dtype=torch.bfloat16)
    with torch.autocast("cpu"):
        assert whole.wave(x, x).dtype == torch.float32
        for call in (lambda: whole.wave_(x, x), lambda: whole.wave(x, x, out=x.float())):
            with pytest.raises(RuntimeError, match="T must be one of float64, float32"):
                call()


def test_in_place_raises_if_the_result_has_another_shape(whole):
    w = W.clone()
    with pytest.raises(RuntimeError, match=r"wave_: the result is float64\[2, 3\], but x is"):
        whole.wave_(w, X)
    assert torch.equal(w, W)


def test_in_place_keeps_no_old_value_without_a_gradient(whole):
    x = torch.ones(10_000)
    assert peak_bytes(lambda: whole.wave_(x, x), "cpu") < 1.1 * x.nbytes


def test_out_under_compile_export_and_vmap(whole):
    class Model(torch.nn.Module):
        def forward(self, x, w, out):
            whole.wave(x, w, out=out)
            return whole.both(out, x, out=(torch.empty_like(x), torch.empty_like(x)))[0]

    torch.compiler.reset()
    program = torch.export.export(Model(), (X, W, X + 1))
    for function in (
        torch.compile(Model(), fullgraph=True, backend="aot_eager"),
        program.run_decompositions({}).module(),
        torch.vmap(Model(), in_dims=(0, None, 0)),
    ):
        assert_close((function(X, W, out := X + 1), out), (EXPECTED * X, EXPECTED))
