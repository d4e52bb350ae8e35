"""The rules run in C++ round a C++ kernel and in Python on meta tensors, and must agree."""

import random

import pytest
import torch

both_engines = pytest.mark.parametrize("device", ["cpu", "meta"])


@both_engines
@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((4,), {}, "x must be T[N, H] | T[N, H, 2], but got float32[4]: it must have 2 dims, or"),
        ((2, 4, 3), {}, "it must have 2 dims, or dim 2 must be 2"),
        ((2, 4), {"size": 0}, "requires size > 0 and step[0] > 0, but size = 0, step = [1, 1]"),
        ((2, 4), {"step": 0, "table": (2, 1, 1)}, "requires size > 0 and step[0] > 0"),
        ((2, 4), {"step": [1, 2, 3]}, "step must have 2 items, but got [1, 2, 3]"),
        ((2, 4), {"mode": "full"}, """requires mode in ("same", "valid"), but mode = 'full'"""),
        ((2, 1), {"size": 1}, "requires N == 0 or H >= 2, but N = 2, H = 1"),
        ((2, 1), {"size": 1}, r'H = 1: x is "too" narrow, {N} %s \n é'),
        ((2, 4), {"table": (3, 3, 1)}, "but got int64[3, 3, 1]: N is 2 in x"),
        ((2, 4), {"table": (2, 2, 1)}, "but got int64[2, 2, 1]: dim 1 must be 3"),
        ((2, 4), {"size": 9}, "which these arguments make float32[2, -4, 2]"),
    ],
)
def test_a_failure_says_what_was_expected_and_what_came(zoo, device, shape, options, message):
    options = {"size": 2, "table": None} | options
    if options["table"]:
        options["table"] = torch.zeros(options["table"], dtype=torch.int64, device=device)
    with pytest.raises(RuntimeError, match=r"^\w+_zoo::shaped: ") as caught:
        zoo.shaped(torch.zeros(shape, device=device), **options)
    assert message in str(caught.value)


def test_both_engines_agree_on_random_calls(zoo):
    rng, accepted = random.Random(0), 0
    for _ in range(1500):
        shape = [rng.randint(0, 5), rng.randint(0, 6), *rng.choice([(), (), (2,), (3,)])]
        table = rng.choice([None, None, (shape[0], rng.randint(0, 4), 2)])
        dtype = rng.choice([torch.float32, torch.float64, torch.float64, torch.int8])
        step = [rng.randint(0, 3), rng.randint(-1, 3)]
        rest = (rng.randint(0, 6), step, rng.choice(["same", "valid"]), rng.random() < 0.5)
        outcomes = []
        for device in ("cpu", "meta"):
            tensors = (
                torch.zeros(shape, dtype=dtype, device=device),
                table and torch.zeros(table, dtype=torch.int64, device=device),
            )
            try:
                results = zoo.shaped(*tensors, *rest)
                outcomes.append([t if t is None else (t.shape, t.dtype) for t in results])
            except RuntimeError as error:
                outcomes.append(str(error))
        assert outcomes[0] == outcomes[1]
        accepted += isinstance(outcomes[0], list)
    assert accepted > 200


@both_engines
def test_division_floors_and_zeros_are_zero(zoo, device):
    out, extra = zoo.shaped(torch.ones(2, 3, device=device), None, 4, [2, 3], flip=True)
    assert (out.shape, extra.shape) == ((2, 0, 1), (2, 3))
    assert extra.is_meta or not extra.any()


@both_engines
def test_batch_dims_broadcast_and_groups_do_not(zoo, device):
    def ones(*shape):
        return torch.ones(shape, device=device)

    assert zoo.mul(ones(2, 1), ones(3)).shape == (2, 3)
    with pytest.raises(RuntimeError, match=r"don't broadcast with \[2\]"):
        zoo.mul(ones(2), ones(3))
    with pytest.raises(RuntimeError, match=r"B is \[2\]"):
        zoo.fused_add_rms_norm(ones(2, 3), ones(1, 3), ones(3))
    with pytest.raises(RuntimeError, match="it is mutated, so it can't be broadcast"):
        zoo.add_(ones(1), ones(3))


@both_engines
def test_dtypes(zoo, device):
    x = torch.ones(2, 2, device=device)
    with pytest.raises(RuntimeError, match="T is float32 in x"):
        zoo.mul(x, x.double())
    with pytest.raises(RuntimeError, match="T must be one of float32, float64"):
        zoo.mul(x.half(), x.half())
    assert zoo.gemm(x, x, torch.float16).dtype == torch.float16
    assert zoo.gemm(x, x).dtype == torch.float32


@both_engines
def test_like_keeps_the_strides_that_the_kernel_sees(zoo, device):
    x = torch.ones(2, 3, 4, 5, device=device).to(memory_format=torch.channels_last)
    assert zoo.exp(x).stride() == x.stride()
    assert zoo.once(x).is_contiguous()


def test_tensors_must_share_a_device(zoo):
    with pytest.raises(
        RuntimeError, match="y must be on the same device as x, cpu, but is on meta"
    ):
        zoo.mul(torch.ones(1), torch.ones(1, device="meta"))


@both_engines
def test_like_and_conditions_hold_after_broadcasting(zoo, device):
    small, large = torch.ones(3, device=device), torch.ones(50, 3, device=device)
    assert zoo.add_out(large[:2], small, out=large[:2].clone()).shape == (2, 3)
    for call in (lambda: zoo.add_(large, small), lambda: zoo.add_out(small, small, out=large)):
        with pytest.raises(RuntimeError, match=r"< 100, but y = float32\[50, 3\]"):
            call()


def test_like_follows_a_chain_through_broadcasting(zoo):
    assert zoo.ranks(*[torch.ones(3)] * 3, torch.ones(2, 3)) == [2] * 4
