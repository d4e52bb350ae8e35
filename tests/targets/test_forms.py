"""The forms by which ops.yaml describes kernels that were written without opgen."""

import itertools
import math
import operator
import re
import sys
import warnings

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close

from support.commands import outcomes


def rand(*shape):
    return torch.randn(shape, dtype=torch.float64)


def raises(message, kind=RuntimeError):
    return pytest.raises(kind, match=re.escape(message))


def offsets(length=5, device="cpu"):
    return torch.zeros(length, dtype=torch.int32, device=device)


@pytest.mark.parametrize("dim", [0, 1, 2, -1, -3])
def test_a_call_gets_its_own_arguments_and_gives_what_is_picked(forms, dim):
    src = rand(2, 3, 4).requires_grad_()
    index = torch.arange(src.size(dim)) % 2
    shape = list(src.shape)
    shape[dim] = 5
    expected = src.new_zeros(shape).index_add(dim, index, src)
    actual = forms.segment(src, index, 5, dim)
    assert_close(actual, expected)
    grad = torch.randn_like(actual)
    assert_close(torch.autograd.grad(actual, src, grad), torch.autograd.grad(expected, src, grad))
    assert forms.segment(src.to("meta"), index.to("meta"), 5, dim).shape == expected.shape


def test_each_argument_of_a_call_is_its_own(forms):
    # The kernel changes its list of dims.
    assert [forms.digits(rand(4), 1, is_same) for is_same in (True, False)] == [115, 125]


def test_a_cpp_name_can_be_chosen(forms):
    src, index = torch.tensor([1.0, 3.0], dtype=torch.float64), torch.tensor([0, 0])
    assert forms.segment(src, index, 1).item() == 4
    assert forms.segment(src, index, 1, is_max=True).item() == 3


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_an_axis_is_checked_as_torch_does(forms, device):
    x, message = rand(2, 3).to(device), "out of range (expected to be in range of [-2, 1], but got"
    with raises(f"running_sum: Dimension {message} 2)", IndexError):
        forms.running_sum(x, 2)
    with raises(f"{message} -3)", IndexError):
        forms.segment(x, torch.zeros(2, dtype=torch.int64, device=device), 1, -3)
    with raises(f"{message} 5)", IndexError):
        forms.axes_seen(x, [0], 5)
    with raises("axes_seen: dim 1 appears multiple times in the list of dims"):
        forms.axes_seen(x, [1, -1])


def test_a_kernel_sees_axes_counted_from_the_front(forms):
    x = rand(2, 3, 4)
    assert_close(forms.axes_seen(x, [-1, 0], -2), x + 423)
    assert_close(forms.axes_seen(x, [1]), x + 3)


@pytest.mark.parametrize(("dims", "other"), [([0], 1), ([-1, 0], -2), ([1], None), ([], None)])
def test_vmap_keeps_the_meaning_of_an_axis(forms, dims, other):
    x = rand(2, 5, 3, 4)
    expected = torch.stack([forms.axes_seen(one, dims, other) for one in x.unbind(1)])
    with torch.profiler.profile() as profile:
        assert_close(torch.vmap(lambda one: forms.axes_seen(one, dims, other), 1)(x), expected)
    assert any(event.name == "aten::stack" for event in profile.events()) == (other is None)
    with raises("range of [-3, 2], but got 3", IndexError):
        torch.vmap(lambda one: forms.axes_seen(one, [0], 3), 1)(x)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.int32])
def test_a_template_is_instantiated_for_the_dtype(forms, dtype):
    x = (10 * rand(2, 3, 4)).to(dtype)
    assert_close(forms.running_sum(x, -2), x.cumsum(1, dtype=dtype))


def test_scratch_let_and_results_in_other_layouts(forms):
    x = rand(3, 9)
    for _ in range(2):  # the kernel spoils its scratch
        q, scales = forms.quantize(x, offsets())
        assert_close(q, x.sign().to(torch.int8))
        assert scales.tolist() == [[0, 1, 2], [10, 11, 12], [20, 21, 22]]
    assert scales.stride() == (1, 3)
    assert forms.quantize(x.to("meta"), offsets(device="meta"), 5)[1].stride() == (1, 3)
    assert forms.quantize(x, offsets(), 5)[1].shape == (3, 2)
    with raises("requires group > 0, but group = 0"):
        forms.quantize(x, offsets(), 0)


def test_only_a_listed_input_may_stay_on_the_host(forms):
    with FakeTensorMode():
        x = torch.empty(3, 9, device="cuda")
        assert [t.device.type for t in forms.quantize(x, offsets())] == ["cuda", "cuda"]
        with raises("offsets must be int32[2 * B + 1], but got int32[4]"):
            forms.quantize(x, offsets(4))
        with raises("offsets must be on the same device as x, cpu, but is on cuda:0"):
            forms.quantize(torch.empty(3, 9), offsets(device="cuda"))


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_a_dim_binds_a_name_through_arithmetic(forms, device):
    x = torch.zeros(2, 3, device=device)
    assert forms.untouched(x, x.new_zeros(5, 4, 5), 0)[1].shape == (2, 5)
    for shape, why in {
        (4, 4, 5): "dim 0 must be 5",
        (5, 3, 5): "no M of 0 or more gives a dim of 3",
        (5, 4, 8): "M is 2 in y",
    }.items():
        with raises(f"but got float32{list(shape)}: {why}"):
            forms.untouched(x, x.new_zeros(shape), 0)
    with raises("no B of 0 or more gives a dim of 0"):
        forms.quantize(x, offsets(0, device))


def test_results_start_at_their_values(forms):
    x, y = torch.zeros(3, 2).t(), torch.zeros(5, 2, 2, dtype=torch.float16)
    for value in (1.5, 0.0, -0.0):
        a, b, c, d = forms.untouched(x, y, value)
        assert_close(a, torch.full_like(x, value, dtype=y.dtype), check_stride=True)
    assert a.signbit().all()
    assert d.item() == 2**60 + 1
    assert_close(b, torch.full((1, 5), -torch.inf))
    assert (c.count_nonzero(), c.stride()) == (0, (3, 1, 6))


@pytest.mark.parametrize("is_ready", [False, True])
def test_a_permuted_input_arrives_so_and_a_result_is_copied(forms, is_ready):
    x, y = (rand(3, 2).t() if is_ready else rand(2, 3) for _ in range(2))
    result = forms.first_in_memory(x, y)
    assert_close(x, y + torch.tensor([[0, 2, 4], [1, 3, 5]]))
    assert_close(result, x)
    assert result.stride() == (1, 2)


def test_a_result_starts_as_a_copy(forms):
    before = (x := rand(3, 2).t()).clone()
    assert_close(forms.counted(x), before + torch.tensor([[0, 2, 4], [1, 3, 5]]))
    assert_close(x, before)


def test_vmap_takes_a_length_that_only_some_calls_leave_to_the_data(forms):
    x = torch.tensor([[1, 2, 3], [4, -5, 6]], dtype=torch.float64)
    assert_close(torch.vmap(forms.head)(x, count=2), x[:, :2])
    with raises("head: vmap can't stack results that differ in shape"):
        torch.vmap(forms.head)(x)


def test_a_large_copy_of_a_mutated_input_gets_one_warning(forms, capfd):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        forms.first_in_memory(rand(256, 512).t(), rand(512, 256))
        forms.first_in_memory(rand(8, 8), rand(8, 8))
        assert not caught
        for _ in range(2):
            forms.first_in_memory(rand(512, 256), rand(512, 256))
    # torch prints what a stable binary warns of.
    (warning,) = [str(one.message) for one in caught] + capfd.readouterr().err.splitlines()
    assert re.search(r"first_in_memory: x is .* list it under `strided`", warning)


@pytest.mark.parametrize("rates", [None, [], [0.5, 2.0]])
def test_each_item_has_its_own_shape_and_dtype(forms, rates):
    params, grads = ([rand(2, 3), rand(5).float()] for _ in range(2))
    expected = [p - r * g for p, g, r in zip(params, grads, rates or [1, 1], strict=True)]
    given = rates and [p.new_tensor(rate) for p, rate in zip(params, rates, strict=True)]
    assert_close(forms.step(params, grads, given), [grads[0].sum(0), grads[1].double()])
    assert_close(params, expected)


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_lists_match_item_by_item(forms, device):
    a, b = rand(2, 3).to(device), rand(5).to(device)
    assert [t.shape for t in forms.step([a, b], [a + 1, b + 1])] == [(3,), (5,)]
    with raises("grads[1] must be each(like(params)), but got float64[2, 3]: shape is []"):
        forms.step([a, b], [a + 1, a + 1])
    with raises("grads[0] must be each(like(params)), but got float32[2, 3]: T is float64 in"):
        forms.step([a], [a.float()])
    with raises("step: grads must be as long as params, 2, but has 1"):
        forms.step([a, b], [a + 1])
    with raises("step: rates must be as long as params, 1, but has 2"):
        forms.step([a], [a + 1], [a.sum(), a.sum()])


def test_an_item_is_broadcast_once_and_may_use_a_dim_of_a_later_list(forms):
    xs, ys = [rand(4), rand(6)], [rand(2), rand(3)]
    assert [t.item() for t in forms.ranks(xs, ys, rand(5))] == [22, 32]
    with raises("xs[1] must be each(float64[..., 2 * N]), but got float64[6]: dim 0 must be 4"):
        forms.ranks(xs, [rand(2), rand(2)], rand(5))


def test_a_returned_list_is_held_to_the_rule_of_each_item(forms):
    xs = [rand(4), rand(6)]
    assert_close(forms.halves(xs), [xs[0][:2], xs[1][:3]])
    assert forms.halves([]) == []
    with raises("returned float64[3] for result, whose rule is each(float64[N]), here float64[2]"):
        forms.halves(xs, 1)
    with raises("the kernel returned [float64[2]] for result"):
        forms.halves(xs, 2)


def test_a_returned_vector_fits_several_results(forms):
    x = rand(1)
    assert [t.item() for t in forms.several(x, 2)] == [0, 1]
    assert [t.item() for t in forms.picked(x, 4)] == [2, 0]
    with pytest.raises(RuntimeError, match=r"several: the kernel returned .*, not 2"):
        forms.several(x, 3)
    with pytest.raises(RuntimeError, match=r"picked: the kernel returned .* no item 2"):
        forms.picked(x, 2)


def test_lists_and_numbers_take_the_kernels_types(forms):
    assert forms.lists(rand(1), (1, 2), [3, 4]) == [2, 4, 1, 510, 1, 1, 255]
    assert forms.lists(rand(1), 7, [3], -4, 2.5) == [7, 3, 7, -8, 2, 0, -1]


@pytest.mark.parametrize("forms", ["native", "stable"], indirect=True)
def test_a_number_that_does_not_fit_raises(forms):
    x = rand(1)
    for arguments, message in [
        (([0, 2**15], [0]), "pair is 32768, which doesn't fit the kernel's int16_t"),
        ((0, [0, -129]), "rest is -129, which doesn't fit the kernel's int8_t"),
        ((0, [0], 2**30), "n * 2 is 2147483648, which doesn't fit the kernel's int32_t"),
        ((0, [0], 0, 1e300), "scale is 1e+300, which doesn't fit the kernel's float"),
    ]:
        with raises(f"lists: {message}"):
            forms.lists(x, *arguments)


@pytest.mark.parametrize("forms", ["native", "stable"], indirect=True)
def test_the_widest_integers_are_filled_to_their_ends(forms):
    x = rand(1)
    for number in (-(2**63), 2**63 - 1024):
        assert forms.widest(x, float(number), 2**63 - 1, -(2.0**15)) == number
    with raises("widest: far is -1, which doesn't fit the kernel's uint64_t"):
        forms.widest(x, 0, -1, 0)
    for number in (2.0**63, -(2.0**63) - 2048, 0.1 + 0.2, math.inf, -math.inf, math.nan):
        with raises(f"widest: near is {number}, which doesn't fit the kernel's int64_t"):
            forms.widest(x, number, 0, 0)
    for number in (2.0**15, 1e5, 1e15, 1e16, -1234.5, 1e-4, 1e-5, sys.float_info.max):
        with raises(f"widest: small is {number}, which doesn't fit the kernel's int16_t"):
            forms.widest(x, 0, 0, number)


@pytest.mark.parametrize("forms", ["native", "stable"], indirect=True)
def test_arithmetic_is_exact_or_raises(forms):
    x, symbols = rand(1), {"+": operator.add, "-": operator.sub, "*": operator.mul}
    numbers = [0, 1, 2, 2**31, 2**32, 3037000499, 3037000500, 2**62, 2**63 - 1]
    numbers += [-(2**63), *(-number for number in numbers)]
    for a, symbol, b in itertools.product(numbers, symbols, numbers):
        if -(2**63) <= (exact := symbols[symbol](a, b)) < 2**63:
            assert forms.computed(x, a, symbol, b) == exact
        else:
            with raises("computed: an expression overflows"):
                forms.computed(x, a, symbol, b)


def test_an_optional_integer_stays_optional_beside_a_float(forms):
    cases = [(None, True), (2, True), (None, False)]
    assert [forms.either(rand(1), *case) for case in cases] == [9, 2, 1.5]


def test_odd_schemas(forms):
    assert forms.odd(rand(1), sizes=[1, 2]) == 3
    assert forms.odd(rand(1), 10, 100, [1]) == 111
    with raises("odd() missing required argument: 'sizes'", TypeError):
        forms.odd(rand(1))


def test_formulas_index_tensors(forms):
    inputs = rand(3, 4).requires_grad_(), rand(3).requires_grad_()
    assert torch.autograd.gradcheck(forms.gate, inputs)
    assert torch.autograd.gradcheck(forms.ops.same_rows, rand(2, 2).requires_grad_())


def test_the_forms_trace_with_symbolic_sizes(forms):
    def model(x, lengths, index):
        q, scales = forms.quantize(x, lengths)
        halves = forms.halves([x[0], x[0].repeat(2)])
        return forms.gate(x, x[:, 0]), forms.segment(x, index, x.size(0) + 1, 0), q, scales, halves

    graphs = []
    compiled = torch.compile(
        model, dynamic=True, fullgraph=True, backend=lambda g, _: graphs.append(g) or g
    )
    for rows, columns in [(3, 10), (4, 14)]:
        inputs = rand(rows, columns), offsets(2 * rows + 1), torch.arange(rows)
        assert_close(compiled(*inputs), model(*inputs), check_stride=True)
    assert len(graphs) == 1


@pytest.mark.parametrize("forms", ["native", "python"], indirect=True)
@pytest.mark.parametrize(
    "op", ["segment", "running_sum", "axes_seen", "quantize", "first_in_memory", "step", "head"]
)
def test_inputs_are_drawn_for_each_form(forms, op):
    checks = ["runs", "fake", "strided", "empty", "vmap", "grad"]
    found = outcomes(forms.spec, op, checks=checks)
    assert [found[check] for check in checks[:5]] == ["ok"] * 5
