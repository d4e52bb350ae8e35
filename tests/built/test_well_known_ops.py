"""Signatures from model libraries need no adapter and no fake kernel."""

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from support.commands import outcomes
from support.projects import build_and_import, copy_project


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return copy_project("serving", tmp_path_factory)


@pytest.fixture(scope="module")
def serving(folder):
    return build_and_import(folder, "serving", {})


def test_a_layer_compiles_whole_and_gives_the_right_values(serving):
    def layer(x, cache, slots, starts, angles):
        hidden = x.new_empty(len(x), 8)
        serving.silu_and_mul(hidden, x)
        serving.rotary_embedding(slots, hidden[:, :4], hidden[:, 4:], 2, angles, True)
        q, k = hidden.view(-1, 2, 2, 2).unbind(1)
        serving.reshape_and_cache(k, q, cache[0], cache[1], slots)
        out, _ = serving.varlen_attention(q, k, k, starts, starts)
        return out, *serving.per_token_group_quant_fp8(hidden, 4)

    x, cache, slots = torch.randn(5, 16), torch.zeros(2, 3, 2, 2, 2), torch.tensor([5, 0, 3, 1, 2])
    turns = torch.polar(torch.ones(6), torch.rand(6))
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    starts = torch.tensor([0, 2, 5], dtype=torch.int32)
    out, codes, scales = compiled(x, cache, slots, starts, torch.view_as_real(turns))

    pairs = torch.view_as_complex((functional.silu(x[:, :8]) * x[:, 8:]).view(5, 4, 2))
    hidden = torch.view_as_real(pairs * turns[slots, None]).view(5, 2, 2, 2)
    q, k = hidden.permute(1, 2, 0, 3)
    sequence = torch.tensor([0, 0, 1, 1, 1])
    expected = functional.scaled_dot_product_attention(q, k, k, sequence[:, None] == sequence)
    assert_close(out, expected.transpose(0, 1))
    assert_close(cache[0].flatten(0, 1)[slots], hidden[:, 1])
    assert scales.stride() == (1, 5)
    restored = codes.float() * scales.repeat_interleave(4, 1)
    assert_close(restored, hidden.flatten(1), rtol=2**-4, atol=1e-4)  # fp8 has 3 bits of fraction


@pytest.mark.parametrize("amsgrad", [False, True])
def test_a_fused_step_equals_torchs_optimizer(serving, amsgrad):
    params = [torch.randn(3, 4), torch.randn(5, dtype=torch.float64), torch.randn(())]
    theirs = [param.clone() for param in params]
    optimizer = torch.optim.Adam(theirs, amsgrad=amsgrad)
    means, squares, maxima = (list(map(torch.zeros_like, params)) for _ in range(3))
    for step in (1, 2, 3):
        for param in theirs:
            param.grad = torch.randn_like(param) / step**4
        grads = [param.grad for param in theirs]
        serving.fused_adam(params, grads, means, squares, maxima if amsgrad else None, step)
        optimizer.step()
    assert_close(params, theirs)


@pytest.mark.parametrize(
    "op",
    [
        "silu_and_mul", "per_token_group_quant_fp8", "rotary_embedding", "reshape_and_cache",
        "varlen_attention", "fused_adam",
    ],
)  # fmt: skip
def test_each_passes_the_checks_on_drawn_inputs(serving, folder, op):
    checks = ["runs", "opcheck", "fake", "strided", "empty", "mutation", "vmap"]
    assert outcomes(folder / "ops.yaml", op, checks=checks) == dict.fromkeys(checks, "ok")
