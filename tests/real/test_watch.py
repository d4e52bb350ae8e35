"""`opgen.watch` in a small model. tests/targets/test_watched.py has it under each target."""

import gc
import inspect
import threading
import weakref

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import opgen
import opgen.testing
from opgen.build.manifest import BuildError
from opgen.recording.reader import read_recording

pytestmark = pytest.mark.python_target


class Norm(nn.Module):
    def __init__(self, ops):
        super().__init__()
        self.ops, self.weight = ops, nn.Parameter(torch.rand(16) + 0.5)

    def forward(self, x):
        return self.ops.norm(x, self.weight)  # the line that is named


class Block(nn.Module):
    def __init__(self, ops, gain):
        super().__init__()
        self.ops, self.gain, self.norm, self.linear = ops, gain, Norm(ops), nn.Linear(16, 16)

    def forward(self, x):
        return nn.functional.dropout(self.ops.relu(self.linear(self.norm(x * self.gain))), 0.1)


class Model(nn.Module):
    def __init__(self, ops, reentrant=None):
        super().__init__()
        self.reentrant = reentrant
        self.blocks = nn.ModuleList([Block(ops, 1), Block(ops, 1000), Block(ops, 1)])

    def forward(self, x):
        for block in self.blocks:
            is_kept = self.reentrant is None
            x = block(x) if is_kept else checkpoint(block, x, use_reentrant=self.reentrant)
        return x


def train(ops, reentrant=None, is_half=False):
    torch.manual_seed(0)
    model, x = Model(ops, reentrant), torch.randn(8, 16, requires_grad=True)
    with torch.autocast("cpu", enabled=is_half):
        loss = model(x).square().mean()
    loss.backward()
    return [loss, x.grad, *(one.grad for one in model.parameters()), torch.get_rng_state()]


def replay(ops, folder, op):
    (case,) = opgen.testing.cases(ops.spec, ops=[op], calls=folder)
    case.run()


@pytest.mark.parametrize("is_half", [False, True])
@pytest.mark.parametrize("reentrant", [None, False, True])
def test_right_kernels_pass_and_nothing_changes(ops, kernels, tmp_path, reentrant, is_half):
    expected, runs = train(ops, reentrant, is_half), len(kernels.calls)
    with opgen.watch(ops, save=tmp_path / "calls") as report:
        found = train(ops, reentrant, is_half)
    assert all(map(torch.equal, found, expected)) and len(kernels.calls) == 2 * runs
    for op in (report.ops["norm"], report.ops["relu"]):
        assert op.calls == op.checked == (3 if reentrant is None else 6)
        assert (op.gradients, op.mismatches, op.unchecked_gradients) == (3, 0, {})
    assert 0 < report.ops["norm"].worst < 1 and 0 < report.ops["norm"].worst_gradient < 1
    assert "x norm(x=float32[8, 16], w=float32[16])" in str(report)
    assert "not checked: 3 calls of _norm_backward: it has no reference" in str(report)
    assert not (tmp_path / "calls").exists()


@pytest.mark.parametrize("reentrant", [None, False, True])
@pytest.mark.parametrize(
    ("fault", "layer", "what"),
    [("saturates", 1, "result differs"), ("drops a row", 2, "the gradient of w differs")],
)
def test_a_fault_is_named_and_saved(ops, kernels, tmp_path, fault, layer, what, reentrant):
    kernels.faults.add(fault)
    with pytest.raises(opgen.Mismatch, match=what) as caught, opgen.watch(ops, save=tmp_path):
        train(ops, reentrant)
    line = f"{__file__}:{inspect.getsourcelines(Norm.forward)[1] + 1}"
    mismatch = caught.value
    assert (mismatch.op, mismatch.module, mismatch.line) == (
        "norm",
        f"blocks.{layer}.norm (Norm)",
        line,
    )
    assert str(mismatch).startswith(f"watched::norm in {mismatch.module}, at {line}: ")
    assert f"repeat: opgen test {ops.spec} --op norm --calls {tmp_path}" in str(mismatch)
    del caught, mismatch  # torch 2.11 stays inside a checkpoint while its exception lives
    with pytest.raises(AssertionError, match=f"(?s){what}.*from blocks.{layer}.norm"):
        replay(ops, tmp_path, "norm")
    kernels.faults.clear()
    replay(ops, tmp_path, "norm")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_ties_and_tiny_gradients_hide_no_fault(ops, kernels, dtype):
    x, incoming = torch.randn(64, 256).clamp(max=3), torch.randn(64, 256) * 1e-7
    x[:, ::2], x[5, 5], incoming[32:], incoming[5, 5] = 0, 5, 0, 1e-7
    x, incoming = x.to(dtype).requires_grad_(), incoming.to(dtype)
    with opgen.watch(ops, on_mismatch="report") as report:
        ops.relu(x).backward(incoming)  # whose slope at 0 is not the reference's
        ops.largest(x.detach().clamp(max=1).requires_grad_()).sum().backward()
        assert not report.mismatches and report.ops["largest"].gradients == 1
        kernels.faults.add("clips")
        ops.relu(x).backward(incoming)
    (mismatch,) = report.mismatches
    assert "the gradient of x differs in 1 of 16384 elements: the worst, at [5, 5]" in str(mismatch)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("factor", [0, -1, 2])
def test_a_tie_may_move_a_gradient_but_not_change_it(ops, kernels, monkeypatch, dtype, factor):
    x = torch.randn(32, 256).mul(4).clamp(0, 6).to(dtype).requires_grad_()
    with opgen.watch(ops) as report:
        ops.largest(x).backward(incoming := torch.randn(32, dtype=dtype) + 1)
        assert report.ops["largest"].gradients == 1
        monkeypatch.setattr(kernels, "changed", lambda gradient: gradient * factor)
        with pytest.raises(opgen.Mismatch, match="the gradient of x"):
            ops.largest(x).backward(incoming)


def test_a_kink_allows_only_the_slopes_beside_it(ops, kernels):
    x = torch.randn(8, 8).relu().requires_grad_()
    kernels.faults.add("leaps")
    with pytest.raises(opgen.Mismatch, match="is 101, not 0"), opgen.watch(ops):
        ops.relu(x).sum().backward()


def test_a_large_call_is_judged_as_closely_as_a_small_one(ops, kernels):
    x, w = torch.randn(2048, 64) * 2, torch.ones(64)
    with opgen.watch(ops):
        ops.norm(x, w)
        kernels.faults.add("large eps")
        with pytest.raises(opgen.Mismatch):
            ops.norm(x, w)


def test_a_confident_models_loss_is_no_false_alarm(ops, kernels):
    logits, target = torch.randn(64, 1000), torch.randint(1000, (64,))
    logits[range(64), target] = 18
    with opgen.watch(ops) as report:
        ops.loss(logits.requires_grad_(), target).sum().backward()
    assert (report.ops["loss"].checked, report.ops["loss"].gradients) == (1, 1)


def test_a_write_to_an_input_is_named(ops, kernels, tmp_path):
    kernels.faults.add("scribbles")
    with pytest.raises(opgen.Mismatch, match="changed x, which"), opgen.watch(ops, save=tmp_path):
        ops.double(torch.ones(3))
    with pytest.raises(AssertionError, match="changed x, which"):
        replay(ops, tmp_path, "double")


def test_a_gradient_that_is_missing(ops, kernels):
    x, w = (torch.randn(size, 8, requires_grad=True) for size in (4, 3))
    kernels.faults.add("detaches")
    with opgen.watch(ops) as report:
        ops.project(x.detach(), w)
        with pytest.raises(opgen.Mismatch, match="the gradient of w"):
            ops.project(x, w).sum().backward()
    assert "1 gradient of project: result has none" in str(report)


def test_a_hook_of_the_programs_own(ops):
    with opgen.watch(ops) as report:
        y = ops.double(torch.ones(3, requires_grad=True))
        y.grad_fn.register_prehook(lambda gradients: (gradients[0] * 3,))
        y.sum().backward()
    assert report.ops["double"].gradients == 1


def test_another_threads_draws_are_left_alone(ops, kernels, monkeypatch):
    def reference(x):
        in_a_thread(lambda size: drawn.append(torch.rand(size)), 4)
        return 2 * x

    drawn = []
    monkeypatch.setattr(kernels, "plain_double", reference)
    with opgen.watch(ops) as report:
        ops.double(torch.ones(1)), ops.double(torch.ones(1))
    assert report.ops["double"].checked == 2 and not torch.equal(*drawn)


def test_writes_to_a_list(ops, kernels, tmp_path):
    def scale():
        base = torch.randn(3, 4, requires_grad=True) * 1
        ops.scale_all_([base[0], base[1:, ::2], torch.ones(2)], torch.tensor(3.0))
        base.square().sum().backward()

    with opgen.watch(ops, save=tmp_path) as report:
        scale()
        assert report.ops["scale_all_"].gradients == 1
        kernels.faults.add("forgets")
        with pytest.raises(opgen.Mismatch, match=r"xs\[2\] differs in 2 of 2"):
            scale()
    with pytest.raises(AssertionError, match=r"xs\[2\] differs"):
        replay(ops, tmp_path, "scale_all_")


@pytest.mark.parametrize("is_half", [False, True])
def test_a_composite(ops, kernels, is_half):
    x, w = (torch.randn(size, 8, requires_grad=True) for size in (4, 3))
    with opgen.watch(ops) as report, torch.autocast("cpu", enabled=is_half):
        ops.project(x, w).sum().backward()
        assert report.ops["project"].checked == 1
        kernels.faults.add("too large")
        with pytest.raises(opgen.Mismatch), torch.inference_mode():
            ops.project(x, w)


def in_a_thread(function, x):
    thread = threading.Thread(target=function, args=(x,))
    thread.start()
    thread.join()


class Boxed(torch.Tensor):
    """A subclass that unwraps in its hook, as DTensor does."""

    def __new__(cls, inner):
        self = torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)
        self.boxed = inner
        return self

    @classmethod
    def __torch_dispatch__(cls, op, types, args, kwargs=None):
        return op(*(getattr(one, "boxed", one) for one in args), **(kwargs or {}))


def counting_flops(function, x):
    with FlopCounterMode(display=False):
        function(x)


@pytest.mark.parametrize(
    ("how", "remark"),
    [
        (lambda f, x: torch.inference_mode()(f)(x), ""),
        (lambda f, x: f(torch._neg_view(x)), ""),
        (in_a_thread, ""),
        (counting_flops, ""),
        (lambda f, x: f(Boxed(x)), ""),
        (lambda f, x: torch.vmap(f)(x[None]), ""),
        (lambda f, x: torch.func.grad(lambda y: f(y).sum())(x), "under torch.func"),
        (
            lambda f, x: torch.compile(f, backend="aot_eager", fullgraph=True)(x.requires_grad_()),
            "compiled graph",
        ),
        (lambda f, x: f(x.requires_grad_()), "no backward pass reached it"),
    ],
)
def test_the_kernel_is_seen_however_it_is_reached(ops, kernels, how, remark):
    kept, w = [], torch.ones(4)
    with opgen.watch(ops, on_mismatch="report") as report:
        kept.append(how(lambda x: ops.norm(x, w), torch.ones(2, 4)))
        assert (report.ops["norm"].checked, report.mismatches) == (1, [])
        kernels.faults.add("saturates")
        how(lambda x: ops.norm(x, w), torch.full((2, 4), 1e3))
    assert len(report.mismatches) == 1 and report.mismatches[0].line.startswith(__file__)
    reasons = [one for one in report.ops["norm"].unchecked_gradients if "already" not in one]
    assert [remark in reason for reason in reasons] == [True] * bool(remark), reasons


def test_a_compiled_function_may_break_its_graph(ops):
    def function(x):
        y = ops.relu(x)
        torch._dynamo.graph_break()
        return torch.compiler.disable(ops.relu)(y)

    with opgen.watch(ops) as report:
        torch.compile(function, backend="eager")(
            torch.randn(3, requires_grad=True)
        ).sum().backward()
    assert (report.ops["relu"].checked, report.ops["relu"].gradients) == (2, 2)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("reference raises", "1 call of double: the reference raises ValueError: no such case"),
        ("reference draws", "1 call of double: the reference draws random numbers"),
        ("reference writes", "1 call of double: the reference writes to x"),
    ],
)
@pytest.mark.parametrize("wrap", [torch.as_tensor, Boxed])
def test_a_faulty_reference_is_noted_and_changes_nothing(ops, kernels, fault, reason, wrap):
    kernels.faults.add(fault)
    x, state = torch.ones(3), torch.get_rng_state()
    with pytest.warns(UserWarning, match=f"(?s)checked no call.*{reason}"), opgen.watch(ops):
        assert ops.double(wrap(x)).tolist() == [2, 2, 2]
    assert x.tolist() == [1, 1, 1] and torch.equal(state, torch.get_rng_state())


def test_it_says_what_else_it_could_not_check(ops, kernels):
    x = torch.ones(3, requires_grad=True)
    kernels.faults.add("reference detaches")
    with opgen.watch(ops) as report:
        ops.drop(x.detach())
        (ops.steep(x) + ops.double(x)).sum().backward()
        ops.norm(x, x).backward(torch.full((3,), torch.inf))
        with torch.autograd.forward_ad.dual_level():
            ops.relu(torch.autograd.forward_ad.make_dual(torch.ones(3), torch.ones(3)))
    for line in (
        "1 call of drop: it is random",
        "1 gradient of steep: `grad` is waived: straight through",
        "1 gradient of double: the reference has no gradient",
        "1 gradient of relu: it is a tangent",
        "not called: _relu_backward, largest",
    ):
        assert line in str(report)
    assert not report.mismatches


def test_nan_may_vanish_only_where_the_reference_has_it(ops, kernels):
    kernels.faults.add("swallows nan")
    with opgen.watch(ops) as report:
        ops.relu(torch.tensor([torch.nan, 1.0]))
        with pytest.raises(opgen.Mismatch, match="not inf"):
            ops.relu(torch.tensor([torch.inf, 1.0]))
        kernels.faults.add("saturates")
        with pytest.raises(opgen.Mismatch):
            ops.norm(torch.tensor([[torch.nan, 1], [1e3, 1]]), torch.ones(2))
    assert report.ops["relu"].mismatches == 1


def test_each_backward_pass_and_each_subset_is_checked(ops, kernels):
    x, w = torch.randn(4, 4, requires_grad=True), torch.randn(4, requires_grad=True)
    with opgen.watch(ops) as report:
        y = ops.norm(x, w)
        ops.norm(w, w).sum().backward()
        kernels.faults.add("drops a row")
        torch.autograd.grad(y.sum(), x, retain_graph=True)
        assert report.ops["norm"].gradients == 2
        with pytest.raises(opgen.Mismatch, match="gradient of w"):
            torch.autograd.grad(y.sum(), w)


def test_every_meets_all_layers(ops, kernels):
    with opgen.watch(ops, every=4) as report:
        for _ in range(30):
            for size in range(1, 5):
                ops.double(torch.ones(size))
    op = report.ops["double"]
    assert (op.calls, op.checked, len(op.shapes)) == (120, 30, 4)


def test_a_report_and_its_folder_are_bounded(ops, kernels, tmp_path):
    kernels.faults.add("saturates")
    with opgen.watch(ops, save=tmp_path, on_mismatch="report", limit=1e-4) as report:
        ops.norm(torch.full((1 << 13, 4), 1e3), torch.ones(4))
        for _ in range(14):
            ops.norm(torch.full((1, 4), 1e3), torch.ones(4))
    assert (report.ops["norm"].mismatches, len(report.mismatches)) == (15, 10)
    assert "not saved: 0.00013 GB more don't fit" in str(report.mismatches[0])
    assert len(read_recording(tmp_path).calls) == 9


def test_nothing_is_left_afterwards(ops, kernels):
    table = torch._C._dispatch_dump_table("watched::norm")
    x, w = torch.randn(4, 4, requires_grad=True), torch.ones(4)
    with opgen.watch(ops) as report:
        y = ops.norm(x, w)
    kernels.faults.update(["saturates", "drops a row"])
    (y + ops.norm(x * 1e3, w)).sum().backward()
    assert (report.ops["norm"].calls, report.ops["norm"].gradients) == (1, 0)
    assert torch._C._dispatch_dump_table("watched::norm") == table
    left = weakref.ref(report)
    del report, y
    gc.collect()
    assert left() is None


def test_the_references_graph_goes_with_the_models(ops, kernels, monkeypatch):
    results = []

    def reference(x):
        results.append(weakref.ref(result := 2 * x))
        return result

    monkeypatch.setattr(kernels, "plain_double", reference)
    gc.disable()
    try:
        with opgen.watch(ops, on_mismatch="report"):
            x = torch.ones(3, requires_grad=True)
            ops.double(x)
            (loss := ops.double(x).sum()).backward()
            assert loss.grad_fn and [result() for result in results] == [None, None]
            monkeypatch.setattr(kernels, "plain_double", lambda x: reference(x).add_(1))
            ops.double(x)
            assert len(results) > 5 and all(result() is None for result in results)
    finally:
        gc.enable()


def test_a_loaded_package(monkeypatch):
    monkeypatch.setattr("__main__.watched_twice", lambda x: 2 * x, raising=False)
    entry = "{func: 'f(Tensor x) -> Tensor', dispatch: {CPU: 'torch:neg'}"
    ops = opgen.load(f"namespace: cell\nops: [{entry}, reference: '__main__:watched_twice'}}]")
    with pytest.raises(opgen.Mismatch, match="is -1, not 2"), opgen.watch(ops):
        ops.f(torch.ones(1))


def test_mistakes(ops, kernels, tmp_path, monkeypatch):
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "ops.yaml").write_text(ops.spec.read_text().replace("1e-6", "1e-5"))

    def refuses(error, message, package=ops, **options):
        with pytest.raises(error, match=message), opgen.watch(package, **options):
            pass

    refuses(ValueError, "every is 0", every=0)
    refuses(ValueError, "on_mismatch is 'warn'", on_mismatch="warn")
    refuses(ValueError, "limit is nan", limit=float("nan"))
    refuses(TypeError, "takes the package", package=ops.norm)
    refuses(BuildError, "torch is not a package that opgen generated", package=torch)
    refuses(BuildError, "has other files", save=tmp_path)
    refuses(BuildError, "is not from .*ops.yaml as it is now", spec=tmp_path)
    with opgen.watch(ops, spec=ops.spec):
        refuses(RuntimeError, "already being watched")
        ops.double(torch.ones(1))
    monkeypatch.delattr(kernels, "plain_norm")
    refuses(BuildError, "can't import watched_kernels:plain_norm, the reference of norm")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["notes.txt", "ops.yaml"]
