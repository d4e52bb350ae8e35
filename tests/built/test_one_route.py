"""A wrapper gives what `torch.ops` does, and no call depends on the ones before it."""

import gc
import tracemalloc
import weakref

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from support.projects import build_and_import, write

FILES = {
    "ops.yaml": """
        namespace: direct
        abi: python
        ops:
          - func: square(Tensor x) -> Tensor
            dispatch: {CPU: "torch:square"}
            tensors: &same
              x, result: T[N]
            derivatives: {x: 2 * grad * x}
          - func: replaced(Tensor x) -> Tensor
            dispatch: {CPU: "torch:square"}
          - func: overridden(Tensor x) -> Tensor
            dispatch: {CPU: "torch:square"}
          - func: halves(Tensor[] xs) -> Tensor
            dispatch: {CPU: "torch:cat"}
            derivatives: {xs: "grad.split([x.size(0) for x in xs])"}
          - func: bump(Tensor! x, Tensor? y) -> Tensor
            dispatch: {CPU: "direct.kernels:bump"}
            tensors: {y: "T[()]", result: "T[2]"}
          - func: filled(Tensor x, str how) -> Tensor
            structured: true
            dispatch: {CPU: "direct.kernels:filled"}
            tensors: *same
          - func: count(Tensor x) -> (Tensor, int, int[])
            dispatch: {CPU: "direct.kernels:count"}
            derivatives:
              x: grad * result2[0]
          - func: untyped(Tensor x) -> Tensor
            dispatch: {CPU: "direct.kernels:untyped"}
          - func: first(Tensor x, int[] ks=[2, 5]) -> Tensor
            dispatch: {CPU: "direct.kernels:first"}
            derivatives:
              x: grad * ks[0]
          - func: named(Tensor x, *, int keys=1, int keyset=1) -> Tensor
            dispatch: {CPU: "direct.kernels:named"}
          - func: conjugate(Tensor x) -> Tensor
            dispatch: {CPU: "direct.kernels:conjugate"}
            tensors: *same
          - func: dense(Tensor x, float a) -> Tensor
            dispatch: {CPU: "torch:mul"}
            require: [x.stride(0) == 1, a > 0]
        """,
    "python/direct/kernels.py": """
        def count(x):
            return x * 3, (x > 0).sum(), [3]

        def bump(x, y):
            return x.add_(1) * y

        def filled(x, how, out):
            doubled = x * 2
            if how == "by pointer":
                out.numpy()[:] = doubled.numpy()
            elif how != "not":
                out.copy_(doubled)
            return {"by pointer": x, "and returned": out}.get(how, doubled)

        def untyped(x):
            return [x]

        def first(x, ks):
            result = x * ks[0]
            if isinstance(ks, list):
                ks.reverse()
            return result

        def named(x, *, keys, keyset):
            return x * keys * keyset

        def conjugate(x):
            return (x * 2).conj()
        """,
}


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    return build_and_import(write(tmp_path_factory.mktemp("direct"), FILES), "direct", {})


@pytest.fixture(params=["wrapper", "torch.ops"])
def ops(request, package):
    return package if request.param == "wrapper" else torch.ops.direct


def leaf():
    return torch.ones(2, requires_grad=True)


def test_each_call_is_checked_though_one_like_it_has_passed(ops):
    x = torch.ones(4)
    for _ in range(2):
        assert ops.dense(x[:2], 2.0).tolist() == [2, 2]
        for arguments, why in [((x[::2], 2.0), "stride"), ((x[:2], -2.0), "a > 0")]:
            with pytest.raises(RuntimeError, match=why):
                ops.dense(*arguments)
    with pytest.raises(RuntimeError, match="Expected a value of type 'Tensor'"):
        ops.dense(3.0, 2.0)


def test_results_have_their_schemas_types(ops):
    assert type(ops.count(leaf())[1]) is int
    assert not ops.conjugate(torch.ones(2, dtype=torch.cfloat)).is_conj()
    with pytest.raises(RuntimeError, match="returned list for result, not a tensor"):
        ops.untyped(leaf())


def test_a_formula_shares_no_list_with_the_kernel_or_the_caller(ops):
    x = leaf()
    counted, _, factors = ops.count(x)
    factors[0] = 100
    results = [counted, ops.first(x, [7, 1]), ops.first(x), ops.first(x)]
    assert [torch.autograd.grad(y.sum(), x)[0][0] for y in results] == [3, 7, 2, 2]


def test_any_keyword_will_do(ops):
    assert ops.named(leaf(), keys=2, keyset=3).tolist() == [6, 6]


def test_an_inference_tensor_gets_no_history(ops):
    with torch.inference_mode():
        x = leaf()
    assert ops.square(leaf()).grad_fn is not None
    assert ops.square(x).grad_fn is None


def test_checkpointing_frees_what_it_recomputes(ops):
    seen = []

    def layer(x):
        seen.append(weakref.ref((y := x.sin()).untyped_storage()))
        return ops.square(y)

    gc.disable()
    try:
        checkpoint(layer, leaf(), use_reentrant=False).sum().backward()
        assert [storage() for storage in seen] == [None, None]
    finally:
        gc.enable()


@pytest.mark.filterwarnings("ignore")
def test_what_is_registered_later_takes_effect(package):
    x = leaf()
    assert package.replaced(x).tolist() == [1, 1]
    torch.library.register_kernel("direct::replaced", "cpu", torch.neg)
    torch.library.register_autograd("direct::replaced", lambda ctx, grad: -grad)
    result = package.replaced(x)
    assert result.tolist() == torch.autograd.grad(result.sum(), x)[0].tolist() == [-1, -1]


@pytest.mark.filterwarnings("ignore")
def test_an_override_takes_effect_though_another_library_has_gone(package):
    x = torch.full([1], 2.0)
    with torch.library._scoped_library("aten", "IMPL") as other:
        other.impl("bartlett_window", torch.ones, "XLA")
        assert package.overridden(x).item() == 4
    with torch.library._scoped_library("direct", "IMPL") as own:
        own.impl("overridden", torch.neg, "CPU")
        assert package.overridden(x).item() == torch.ops.direct.overridden(x).item() == -2
    assert package.overridden(x).item() == 4


def test_memory_does_not_grow_with_the_number_of_shapes(ops):
    def bytes_kept_by(sizes):
        tracemalloc.start()
        try:
            for size in sizes:
                ops.square(torch.ones(size, requires_grad=True)).sum().backward()
            gc.collect()
            return tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()

    # The count is the whole process's. What is kept for each shape shows in every round.
    rounds = (range(start, start + 1000) for start in (1, 1001, 2001))
    assert min(map(bytes_kept_by, rounds)) < 20_000  # under 20 bytes for each


def test_a_traceback_passes_through_the_ops_own_functions(ops):
    with pytest.raises(RuntimeError, match="must have 1 dim") as caught:
        ops.square(torch.ones(2, 2))
    printed = [entry.name for entry in caught.traceback if "_generated/_ops" in str(entry.path)]
    assert printed == ["square_autograd", "square_cpu", "square_check"]


def test_the_profiler_shows_the_op(ops):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        ops.square(leaf())
    assert "direct::square" in {event.name for event in profile.events()}


def test_a_tensor_is_no_list_of_its_rows(ops):
    with pytest.raises(RuntimeError, match=r"Expected a value of type 'List\[Tensor\]'"):
        ops.halves(torch.ones(2, 2))


def test_a_results_rule_fails_before_anything_is_written(ops):
    x = torch.ones(2)
    with pytest.raises(RuntimeError, match="T has no value"):
        ops.bump(x, None)
    assert x.tolist() == [1, 1]


def test_compiled_autograd_traces_a_method_that_is_written_in_python(package):
    xs = [leaf(), leaf()]
    loss = package.halves(xs).sum()
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager", fullgraph=True)):
        loss.backward()
    assert [x.grad.tolist() for x in xs] == [[1, 1], [1, 1]]


def test_the_kernel_cannot_change_the_callers_list(ops):
    ks = [7, 1]
    ops.first(torch.ones(2), ks)
    assert ks == [7, 1]


@pytest.mark.parametrize("how", ["by pointer", "and returned", "and its source returned"])
def test_a_structured_kernel_may_return_anything_once_it_has_filled_its_result(package, how):
    assert package.filled(torch.ones(2), how).tolist() == [2, 2]


def test_a_structured_kernel_that_returns_its_result_in_place_of_filling_it_raises(package):
    with pytest.raises(
        RuntimeError, match="the kernel is structured, but it returned a new tensor"
    ):
        package.filled(torch.ones(2), "not")
