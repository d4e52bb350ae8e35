"""`opgen test --calls` and `opgen bench --calls`."""

import json
import random
import sys
import types
from dataclasses import replace

import pytest
import torch

import opgen.testing
from opgen.recording.capture import Capture
from opgen.recording.writer import Writer
from support.commands import invoke
from support.projects import write
from support.recording import recording

RULES = 'tensors: {x: "T[N, D]", result: like(x)}'


def named_f(function):
    def f(*arguments):
        return function(*arguments)

    return f


@pytest.fixture
def replay(tmp_path, monkeypatch):
    """Records `old` on some inputs, and replays those calls on `new`."""

    def run(old, new, keys=RULES, schema="(Tensor x) -> Tensor", calls=None, limit=1e9, **others):
        with recording(tmp_path / "calls", limit) as call:
            for arguments in calls or [[torch.randn(n, 40)] for n in (7, 1, 3)]:
                call(named_f(old), *arguments)
        monkeypatch.setitem(sys.modules, "new", module := types.ModuleType("new"))
        vars(module).update(others, f=new)
        entry = f"{{func: 'f{schema}', existing: 'new:f', {keys}}}"
        write(tmp_path, {"ops.yaml": f"namespace: new\nops: [{entry}]"})
        (case,) = opgen.testing.cases(tmp_path / "ops.yaml", calls=tmp_path / "calls")
        case.run()

    return run


def softmax(x):
    return x.softmax(1)


def negate(x):
    x.neg_()


def in_half(x):
    return softmax(x.half()).to(x.dtype) if x.dtype is torch.float32 else softmax(x)


def test_another_order_of_sums_passes(replay):
    replay(softmax, lambda x: x.flip(1).exp().div(x.exp().sum(1, keepdim=True)).flip(1))


@pytest.mark.parametrize(
    ("new", "keys", "message"),
    [
        (
            lambda x: softmax(x) * 1.01,
            RULES,
            r"3 of 3 .*(?s:.*)arguments: x=float32\[1, 40\]; .*jsonl:2",
        ),
        (in_half, RULES, "against the recorded results, result differs"),
        (softmax, f"{RULES}, require: N > 1", "1 of 3 recorded calls fail.*requires N > 1"),
        (lambda x: softmax(x).double(), "", r"result is float64\[1, 40\], not float32"),
        (lambda x: x.copy_(softmax(x)), RULES, "the kernel changed x, which is not a `Tensor!`"),
        (torch.rand_like, RULES, "against the recorded results"),
        (lambda x: x + random.random(), RULES, "tag it nondeterministic_seeded"),
        (torch.sigmoid, f"{RULES}, tags: [nondeterministic_seeded]", "result differs"),
        (torch.sigmoid, f"{RULES}, reference: 'torch:sigmoid'", "against the recorded results"),
    ],
)
def test_what_fails(replay, new, keys, message):
    with pytest.raises(AssertionError, match=message) as caught:
        replay(softmax, new, keys)
    assert "--op f --calls " in str(caught.value)


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ("() -> Tensor", "the call has 1 positional arguments, and the op takes 0"),
        ("(Tensor x, int dim) -> Tensor", "the call doesn't pass dim, which has no default"),
        ("(Tensor x) -> (Tensor, Tensor)", "and the op has 2 returns"),
    ],
)
def test_another_signature_fails(replay, schema, message):
    with pytest.raises(AssertionError, match=message):
        replay(softmax, lambda x: (x, x), "", schema)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (torch.sign, lambda x: torch.where(x >= 0, 1.0, -1.0).to(x.dtype)),
        (lambda x: (x + 1e-6).log(), lambda x: (x + 1e-30).log()),
        (torch.floor, lambda x: x.floor().where(x != x.floor(), 1e4)),
    ],
)
def test_a_jump_of_the_new_kernel_excuses_nothing(replay, old, new):
    with pytest.raises(AssertionError, match="result differs"):
        replay(old, new, calls=[[torch.randn(16, 64).relu()]])


def test_other_draws_must_be_of_the_same_size(replay):
    def drop(scale):
        return lambda x: x * (torch.rand_like(x) < 0.5) * scale

    keys, calls = f"{RULES}, tags: [nondeterministic_seeded]", [[torch.randn(64, 64)]]
    replay(torch.nn.functional.dropout, lambda x: drop(2)(x.flip(0)).flip(0), keys, calls=calls)
    with pytest.raises(AssertionError, match="the mean size of result"):
        replay(drop(2), drop(1), keys, calls=calls)


def test_a_result_must_keep_its_gradient(replay):
    with pytest.raises(AssertionError, match="result had a gradient in the recorded call"):
        replay(softmax, lambda x: softmax(x).detach(), calls=[[torch.ones(1, 2).requires_grad_()]])


def test_a_changed_default_fails(replay):
    with pytest.raises(AssertionError, match="result differs"):
        replay(softmax, torch.softmax, RULES, "(Tensor x, int dim=0) -> Tensor")


@pytest.mark.parametrize(
    ("schema", "new", "message"),
    [
        ("(Tensor! x) -> ()", lambda x: None, "x differs"),
        ("(Tensor x) -> ()", lambda x: None, "the recorded call changed x"),
    ],
)
def test_a_lost_write_fails(replay, schema, new, message):
    with pytest.raises(AssertionError, match=message):
        replay(negate, new, "", schema)


def test_strides_and_shared_memory_are_replayed(replay):
    def layout(x, y):
        return torch.tensor([*x.stride(), y.data_ptr() - x.data_ptr()])

    base = torch.zeros(4, 6)
    replay(layout, layout, "", "(Tensor x, Tensor y) -> Tensor", [[base.T[::2], base[2]]])


def test_a_random_op_starts_from_the_recorded_state(replay):
    replay(torch.rand_like, torch.rand_like)


def test_a_tie_may_go_another_way_only_with_a_reference(replay):
    def first(x):
        return x.argmax(1)

    def last(x):
        return x.shape[1] - 1 - x.flip(1).argmax(1)

    calls = [[torch.tensor([[1.0, 3, 3], [2, 1, 0]])]]
    replay(first, last, "reference: 'new:plain'", calls=calls, plain=first)
    with pytest.raises(AssertionError, match="is 2, not 1"):
        replay(first, last, "", calls=calls)


def test_autocast_is_replayed(replay, tmp_path):
    with recording(tmp_path / "calls") as call, torch.autocast("cpu"):
        call(f := named_f(lambda x: x @ x.T), torch.randn(3, 3))
    replay(f, f, "")


def test_a_shape_without_values_is_held_to_the_rules(replay):
    calls = [[torch.ones(1 << 16, 4)]]
    with pytest.raises(AssertionError, match="requires N < 100"):
        replay(softmax, softmax, f"{RULES}, require: N < 100", calls=calls, limit=1e5)
    with pytest.raises(AssertionError, match=r"nothing was tested.*only the rules were checked"):
        replay(softmax, softmax, calls=calls, limit=2e5)


KERNELS = """
    namespace: timed
    abi: python
    ops:
      - func: neg(Tensor x) -> Tensor
        dispatch:
          CPU:
            - {name: short, kernel: "torch:neg", when: N <= 4}
            - {name: any, kernel: "torch:negative"}
        tensors: {x: "T[N]", result: like(x)}
        derivatives: {x: -grad}
        reference: torch:neg
"""


@pytest.fixture(scope="module")
def listed(tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("listed"), {"ops.yaml": KERNELS})
    invoke(folder, "generate")
    with recording(folder / "calls") as call:
        for _ in range(9):
            call(torch.neg, torch.ones(3))
        call(torch.neg, torch.ones(50, requires_grad=True))
    return folder


def test_each_kernel_replays_what_it_takes(listed):
    report = json.loads(invoke(listed, "test", "--calls", "calls", "--json"))
    assert [
        (one["kernel"], one["check"], one["status"], one["notes"]) for one in report["results"]
    ] == [
        ("short", "calls", "ok", ["1 of 3 calls don't fit this kernel, and ran another"]),
        ("any", "calls", "ok", []),
    ]


def test_bench_weights_each_kernel_by_the_calls(listed):
    output = invoke(listed, "bench", "--calls", "calls", "--json")
    report = json.loads(output[output.index("{") :])
    totals = {(one["kernel"], one["direction"]): one for one in report["weighted"]}
    assert {key: (one["calls"], one["recorded"]) for key, one in totals.items()} == {
        ("short", "forward"): (9, 10),
        ("any", "forward"): (10, 10),
        ("any", "backward"): (1, 10),
    }
    short, long = (r for r in report["rows"] if (r["kernel"], r["direction"]) == ("any", "forward"))
    assert (short["arguments"], long["arguments"]) == ("x=float32[3]", "x=float32[50]")
    expected = 9 * short["seconds"]["op"] + long["seconds"]["op"]
    assert totals["any", "forward"]["seconds"]["op"] == pytest.approx(expected)
    table = invoke(listed, "bench", "--calls", "calls", "--kernel", "short")
    assert "| 9 of 10 |" in table and "the kernel doesn't take x=float32[50]" in table


def test_a_call_from_a_gpu_is_skipped_or_moved(listed, tmp_path):
    capture = Capture("timed::neg", [torch.ones(3)], {})
    capture.copy_memory()
    call = capture.with_writes(capture.with_result(-torch.ones(3)))
    blocks = [block._replace(device="cuda:99") for block in call.blocks]
    Writer(tmp_path, 1e9).add(replace(call, blocks=blocks), capture.memory)
    assert "no cuda:99 device" in invoke(listed, "test", "--calls", str(tmp_path), code=1)
    assert "2 passed" in invoke(listed, "test", "--calls", str(tmp_path), "--device", "cpu")


def test_mistakes(listed, tmp_path):
    with recording(tmp_path) as call:
        call(torch.abs, torch.ones(1))
    assert "It has calls of old:abs" in invoke(listed, "test", "--calls", str(tmp_path), code=1)
    assert "needs a recording" in invoke(listed, "test", "--check", "calls", code=1)
    assert "takes no --size" in invoke(listed, "bench", "--calls", "calls", "--size", "N=3", code=2)
