"""`reuse` writes over a tensor only if nobody can see that."""

import contextlib
import gc
import sys
import weakref

import numpy
import pytest
import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from opgen.verify.bench.memory import peak_bytes

A, B, GRAD = (torch.arange(start, start + 6.0).view(2, 3) for start in (1, 11, 21))


class Source(torch.autograd.Function):
    """Gives `make()` a history, and notes the gradient that comes back with its address."""

    @staticmethod
    def forward(ctx, _anchor, make, seen):
        ctx.seen = seen
        tensor = make()
        seen["address"] = tensor.data_ptr()
        return tensor

    @staticmethod
    def backward(ctx, grad):
        ctx.seen.update(gradient=grad.detach().clone(), gradient_address=grad.data_ptr())
        return None, None, None


class Sink(torch.autograd.Function):
    """Sends `make()` back as the gradient."""

    @staticmethod
    def forward(ctx, x, make, seen):
        ctx.make, ctx.seen = make, seen
        return x.sum()

    @staticmethod
    def backward(ctx, _grad):
        tensor = ctx.make()
        ctx.seen["address"] = tensor.data_ptr()
        return tensor, None, None


def source(make, seen):
    return Source.apply(torch.ones((), requires_grad=True), make, seen)


def writes_over_input(tuned, make, **options):
    seen = {}
    Sink.apply(tuned.gate(source(make, seen), B), GRAD.clone, {}).backward(**options)
    assert_close(seen["gradient"], GRAD * B)
    return seen["gradient_address"] == seen["address"]


def writes_over_gradient(tuned, make, **options):
    seen, sent = {}, {}
    Sink.apply(tuned.scale(source(A.clone, seen), B), make, sent).backward(**options)
    assert_close(seen["gradient"], GRAD * B)
    return seen["gradient_address"] == sent["address"]


@pytest.fixture(params=["input", "gradient"])
def case(request, tuned):
    """A function that says whether the op wrote over what `make` gives, and the values to give."""
    if request.param == "input":
        return lambda make, **options: writes_over_input(tuned, make, **options), A
    return lambda make, **options: writes_over_gradient(tuned, make, **options), GRAD


def as_view(values):
    return values.flatten().clone().view(2, 3)


def test_what_nothing_else_holds_is_written_over(case):
    writes_over, values = case
    assert writes_over(values.clone)
    assert writes_over(lambda: as_view(values))
    assert writes_over(lambda: values.t().contiguous().t())


def test_a_backward_pass_under_autocast_still_writes_over_what_is_saved(tuned):
    with torch.autocast("cpu"):
        assert writes_over_input(tuned, A.clone)


def from_storage(storage):
    return torch.empty(0).set_(storage, 0, (2, 3))


def in_a_cpp_list(tensor):
    future = torch.futures.Future()
    future.set_result(tensor)
    return future.wait


# Each takes hold of a tensor, and gives a function that reads it later.
HOLDERS = {
    "a variable": lambda t: lambda: t,
    "an alias": lambda t: (lambda alias: lambda: alias)(t.detach()),
    "its data": lambda t: (lambda alias: lambda: alias)(t.data),
    "a view": lambda t: (lambda view: lambda: view.view(2, 3))(t.view(-1)),
    "its base": lambda t: (lambda base: lambda: base.view(2, 3))(t if t._base is None else t._base),
    "its storage": lambda t: (lambda storage: lambda: from_storage(storage))(t.untyped_storage()),
    "numpy": lambda t: (lambda array: lambda: torch.from_numpy(array))(t.numpy()),
    "a capsule": lambda t: (lambda capsule: lambda: torch.from_dlpack(capsule))(t.__dlpack__()),
    "a future": in_a_cpp_list,
}
WEAK_HOLDERS = {
    "a weak reference": weakref.ref,
    "a weak reference to its storage": lambda t: weakref.ref(t.untyped_storage()),
    "a weak reference in C++": torch._C._WeakTensorRef,
    "a weak reference to its storage in C++": lambda t: StorageWeakRef(t.untyped_storage()),
}


@pytest.mark.parametrize("new", [torch.clone, as_view])
@pytest.mark.parametrize("holder", HOLDERS)
def test_a_holder_sees_no_change(case, holder, new):
    (writes_over, values), readers = case, []

    def make():
        readers.append(HOLDERS[holder](tensor := new(values)))
        return tensor

    assert not writes_over(make)
    assert_close(readers[0](), values)


@pytest.mark.parametrize("new", [torch.clone, as_view])
@pytest.mark.parametrize("holder", WEAK_HOLDERS)
def test_a_weak_holder_counts(case, holder, new):
    (writes_over, values), references = case, []

    def make():
        references.append(WEAK_HOLDERS[holder](tensor := new(values)))
        return tensor

    assert not writes_over(make)


@pytest.mark.parametrize("kind", ["numpy", "dlpack", "buffer", "shared", "file"])
def test_memory_that_torch_does_not_own_alone_is_not_written(case, kind, tmp_path):
    writes_over, values = case
    array = values.numpy().copy()
    array.tofile(path := tmp_path / "values")
    make = {
        "numpy": lambda: torch.from_numpy(array),
        "dlpack": lambda: torch.from_dlpack(array),
        "buffer": lambda: torch.frombuffer(array, dtype=torch.float32).view(2, 3),
        "shared": lambda: values.clone().share_memory_(),
        "file": lambda: torch.from_file(str(path), shared=True, size=6).view(2, 3),
    }[kind]
    assert not writes_over(make)
    assert (
        array.flatten().tolist()
        == numpy.fromfile(path, "float32").tolist()
        == values.flatten().tolist()
    )


class Watching(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return func(*args, **kwargs or {})


@pytest.mark.filterwarnings("ignore:Using backward.. with create_graph")
def test_only_a_plain_last_pass_writes(case):
    writes_over, values = case
    assert not writes_over(values.clone, retain_graph=True)
    assert not writes_over(values.clone, create_graph=True, retain_graph=False)
    with Watching():
        assert not writes_over(values.clone)


@pytest.mark.parametrize("pack", [lambda t: t, torch.Tensor.detach])
def test_what_a_hook_has_packed_is_not_written(tuned, pack):
    packed = []
    hooks = lambda t: packed.append(pack(t)) or len(packed) - 1, packed.__getitem__
    with torch.autograd.graph.saved_tensors_hooks(*hooks):
        assert not writes_over_input(tuned, A.clone)
    assert_close(packed[0], A)


@contextlib.contextmanager
def debugger():
    def trace(frame, _event, _argument):
        assert frame.f_locals is not None
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(before)


def test_counts_measured_under_a_debugger_hide_no_holder(tuned, case):
    (writes_over, values), measured = (
        case,
        tuned._generated._ops.is_last_holder.__globals__["_when_alone"],
    )
    held = values.clone()
    for first, then in ((debugger, contextlib.nullcontext), (contextlib.nullcontext, debugger)):
        measured.cache_clear()
        with first():
            measured()
        with then():
            assert not writes_over(lambda: held)
        held.detach_()
    assert_close(held, values)


def test_other_nodes_and_formulas_get_the_old_values(tuned):
    def function(ops, x, w):
        hidden = x * 1
        shared = ops[0](hidden, w) + ops[0](x * 2, w * 1)  # both get one gradient
        twice = x * 3
        return (
            hidden.sin() + shared + ops[1](hidden, w * 1) + ops[1](twice, twice) + ops[2](x * 4)
        ).exp()

    def gradients(*ops):
        leaves = [(tensor / 50).requires_grad_() for tensor in (A, B)]
        return torch.autograd.grad(function(ops, *leaves).sum(), leaves)

    assert_close(
        gradients(tuned.scale, tuned.gate, tuned.square),
        gradients(torch.mul, torch.mul, torch.square),
    )


def test_the_callers_own_tensors_stay(tuned):
    x, grad, kept = A.clone().requires_grad_(), GRAD.clone(), []
    result = tuned.square(x)
    result.backward(grad)
    inner = tuned.scale(x, B)
    inner.register_hook(kept.append)
    (captured, _) = torch.autograd.grad((inner * GRAD).sum(), (inner, x))
    assert_close((x, result, grad, kept[0], captured), (A, A * A, GRAD, GRAD, GRAD))


def test_a_lazy_clone_stays(tuned):
    hidden = A.clone().requires_grad_() * 1
    loss, clone = tuned.gate(hidden, B).sum(), hidden.detach()._lazy_clone()
    del hidden
    loss.backward()
    assert_close(clone, A)


def test_a_leaf_that_only_the_graph_holds_stays(tuned):
    loss = tuned.gate(A.clone().requires_grad_(), B).sum()
    accumulator = loss.grad_fn.next_functions[0][0].next_functions[0][0]
    loss.backward()
    assert_close((accumulator.variable, accumulator.variable.grad), (A, B))


def test_a_gradient_that_overlaps_itself(tuned):
    x = A.clone().requires_grad_()
    Sink.apply(tuned.scale(x, B), lambda: torch.ones(3).expand(2, 3), {}).backward()
    assert_close(x.grad, B)


def test_memory_between_linear_layers(tuned):
    first, second, third = (torch.nn.Linear(*sizes) for sizes in ((2, 256), (2, 256), (256, 2)))
    x, activation = torch.ones(4, 128, 2), 4 * 128 * 256 * 4

    def peak(**options):
        def step():
            third(tuned.gate(first(x), second(x))).sum().backward(**options)

        return peak_bytes(step, "cpu") / activation

    assert peak() < 4.1 and peak(retain_graph=True) > 5.9


@pytest.mark.parametrize("setting", ["0", "1"])
def test_garbage_is_no_holder_in_tritons_interpreter(tuned, monkeypatch, setting):
    def make():
        tensor = torch.ones(100, 100)
        cycle = [tensor.untyped_storage()]
        cycle.append(cycle)
        return tensor

    monkeypatch.setenv("TRITON_INTERPRET", setting)
    seen = {}
    gc.collect()  # so that none is due
    tuned.gate(source(make, seen), torch.ones(100, 100)).sum().backward()
    assert (seen["gradient_address"] == seen["address"]) == (setting == "1")


def test_a_loss_needs_one_activation_and_none_without_grad(tuned):
    x = torch.ones(256, 256, requires_grad=True)
    assert 1 <= peak_bytes(lambda: tuned.energy(x).sum().backward(), "cpu") / x.nbytes < 1.1
    assert peak_bytes(torch.no_grad()(lambda: tuned.energy(x)), "cpu") / x.nbytes < 0.1
