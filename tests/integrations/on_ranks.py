"""What each rank does for test_dtensor.py. The first prints every check's outcome, as JSON."""

import itertools
import json
import random
import traceback
from dataclasses import replace

import parts
import pytest
import torch
import torch._dynamo
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor._dtensor_spec import ShardOrderEntry
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.experimental import implicit_replication
from torch.distributed.tensor.placement_types import _StridedShard
from torch.testing import assert_close

from integrations.sharded_calls import CALLS, QUIET
from support.differential import flat, numbers


def placement(letter):
    return {"R": Replicate(), "P": Partial()}.get(letter) or Shard(int(letter))


def letters(tensor):
    return "".join(
        "R" if p.is_replicate() else str(getattr(p, "dim", "P")) for p in tensor.placements
    )


def spread(tensor, mesh, spelling):
    """`spelling` has a letter for each dim of the mesh."""
    placements = list(map(placement, spelling.replace("P", "R")))
    local = distribute_tensor(
        tensor.detach().clone(), mesh, placements, src_data_rank=None
    ).to_local()
    for mesh_dim, letter in enumerate(spelling):
        if letter == "P":  # shares that differ, and add up to 1
            local = local * (3, -2)[mesh.get_local_rank(mesh_dim)]
    layout = {"shape": tensor.shape, "stride": tensor.stride()}
    spread = DTensor.from_local(local, mesh, list(map(placement, spelling)), **layout)
    return spread.requires_grad_(tensor.requires_grad)


def whole(value):
    return value.full_tensor() if isinstance(value, DTensor) else value


def observe(call, inputs, mesh=None):
    """The results and the gradients. Each result is its own incoming gradient."""
    torch.manual_seed(1)
    results = flat(call.function(*inputs))
    if not call.has_gradients:
        return results, list(inputs)
    outputs = [result for result in results if result.requires_grad]
    incoming = [result.detach() for result in outputs]
    if mesh:  # as autograd gives it for a sum
        for index, one in enumerate(incoming):
            with torch.utils._python_dispatch._disable_current_modes():
                wanted = list(map(placement, letters(one).replace("P", "R")))
                incoming[index] = one.redistribute(placements=wanted)
    return results, torch.autograd.grad(outputs, inputs, incoming)


def inputs_of(call):
    made = (numbers(*shape, start=7 * index + 1) for index, shape in enumerate(call.shapes))
    return [tensor.requires_grad_(call.has_gradients) for tensor in made]


def compare(call, mesh, spellings, distributed_call=None):
    """Return how many collectives ran, and the placements of the results."""
    inputs = [spread(*pair) for pair in zip(inputs_of(call), itertools.repeat(mesh), spellings)]
    if distributed_call:
        found, count = observe(distributed_call, inputs, mesh), None
    else:
        with CommDebugMode() as communication:
            found = observe(call, inputs, mesh)
        count = communication.get_total_counts()
    expected = flat(observe(call, inputs_of(call)))
    assert_close(list(map(whole, flat(found))), expected, msg=lambda m: f"{spellings}: {m}")
    return count, [letters(result) for result in found[0] if isinstance(result, DTensor)]


def any_placements(call, mesh):
    """A mutated tensor is sharded as its op allows, if at all."""
    rng = random.Random(0)
    for _ in range(6):
        options = [["R", "P", *map(str, range(len(shape)))] for shape in call.shapes]
        options[: len(call.written)] = call.written
        compare(call, mesh, ["".join(rng.choices(some, k=mesh.ndim)) for some in options])


def quiet(name, given, results, mesh):
    found = compare(CALLS[name], mesh, given.split())
    assert found == (0, results.split()), found


def compiled(mesh):
    cases = {"product": "1 0", "norm": "1 R R", "write": "0 0", "gate": "0 1", "accumulate": "0 1"}
    for name, given in cases.items():
        call = CALLS[name]
        function = torch.compile(call.function, fullgraph=True, backend="aot_eager")
        compare(call, mesh, given.split(), call._replace(function=function))


def replicated(mesh):
    """What may not be split is gathered, and comes back whole."""
    for name in ("running", "shrink", "noise", "positives", "unruled", "softmax_along_rows"):
        count, placements = compare(CALLS[name], mesh, ["0"])
        assert count > 0 and placements == ["R"], name


def errors(mesh):
    x, w = spread(numbers(5, 3), mesh, "0"), numbers(3)
    with pytest.raises(
        RuntimeError, match=r"parts::norm: got mixed torch.Tensor and DTensor: weight"
    ):
        parts.norm(x, w)
    with implicit_replication():
        assert_close(parts.norm(x, w).full_tensor(), parts.norm(numbers(5, 3), w))
        assert letters(parts.gate(x, numbers(5, 3))) == "0"
    with pytest.raises(RuntimeError, match=r"b must be T\[K, N\], but got float64\[5, 3\]: K is 3"):
        parts.product(x, x)
    sums = spread(w, mesh, "P")
    with pytest.raises(RuntimeError, match=r"sums is mutated, so it keeps its placements"):
        parts.accumulate(sums, x)
    assert_close(sums.full_tensor(), w)
    other = DeviceMesh("cpu", [[0, 1]])
    with pytest.raises(RuntimeError, match=r"y is on DeviceMesh.* but another is on"):
        parts.gate(x, spread(numbers(5, 3), other, "RR"))


def other_modes(mesh):
    a, b = numbers(4, 3).float(), numbers(3, 2).float()
    sharded = spread(a, mesh, "0"), spread(b, mesh, "R")
    with torch.autocast("cpu"):
        assert_close(parts.product(*sharded).full_tensor(), parts.product(a, b))
    with torch.inference_mode():
        assert_close(parts.product(*sharded).full_tensor(), a @ b)
    out = torch.empty_like(sharded[0])
    assert parts.gate(sharded[0], sharded[0], out=out) is out
    assert_close(out.full_tensor(), a.sin() * a)
    table, index = numbers(5, 3), torch.tensor([4, 0, 4])
    rows = parts.lookup(spread(table, mesh, "0"), spread(index, mesh, "0"))
    assert letters(rows) == "0" and torch.equal(rows.full_tensor(), table[index])


def layouts(mesh):
    """The second rank has one row, which is contiguous in any layout."""
    x = spread(numbers(4, 3), mesh, "1").t()
    assert [result.stride() for result in parts.layouts(x)] == [(1, 3), (1, 3)]
    assert parts.layouts(x.contiguous())[1].stride() == (4, 1)


def strided_shards(mesh):
    placements, values = (_StridedShard(0, split_factor=2), Shard(0)), numbers(8, 3)
    x, grad = (distribute_tensor(values.clone(), mesh, placements) for _ in range(2))
    with CommDebugMode() as communication:
        gated = parts.gate(x, grad)
        parts.step([x], [grad], 0.5)
    assert (communication.get_total_counts(), gated.placements) == (0, placements)
    assert_close([gated.full_tensor(), x.full_tensor()], [values.sin() * values, values / 2])
    for other in ("RR", "00", "R1"):
        gated = parts.gate(grad, spread(values, mesh, other))
        assert_close(gated.full_tensor(), values.sin() * values)


def flattened_views(mesh):
    """A view's strided shards lie otherwise than FSDP's, even where the placements are equal."""
    values = numbers(16, 4)

    def flattened(spelling, batch=2, requires_grad=False):
        leaf = spread(values.view(batch, -1, 4), mesh, spelling).requires_grad_(requires_grad)
        return leaf, leaf.view(-1, 4)

    try:
        flattened("11")
    except RuntimeError:
        return "skip: this torch can't flatten a dim that is sharded"
    gated = values.sin() * values
    for spelling, batch in (("11", 2), ("11", 4), ("10", 4), ("01", 4), ("12", 2)):
        (_, x), (_, written) = flattened(spelling, batch), flattened(spelling, batch)
        with CommDebugMode() as communication:
            found = [parts.gate(x, x), parts.scale_(written, x), parts.softmax(x, 1)]
        assert "2" in spelling or communication.get_total_counts() == 0
        found += [parts.gate(x, spread(values, mesh, "00")), parts.running(x), found[0] + x]
        expected = [gated, values**2, values.softmax(1), gated, values.cumsum(0), gated + values]
        assert_close(list(map(whole, found)), expected)

    def gradient(leaf, x):
        y = parts.shrink(parts.gate(x, x))
        return whole(torch.autograd.grad(y, leaf, y.detach())[0]).view(-1, 4)

    plain = values.clone().requires_grad_()
    assert_close(gradient(*flattened("11", requires_grad=True)), gradient(plain, plain))

    _, x = flattened("10", 2)
    of_fsdp = distribute_tensor(values, mesh, x.placements)
    assert_close([whole(parts.gate(x, of_fsdp)), whole(parts.gate(of_fsdp, x))], [gated] * 2)


def shard_order(mesh):
    """The second dim of the mesh splits the rows first."""
    values, (row, column) = numbers(8, 3), mesh.get_coordinate()
    usual = spread(values, mesh, "00")
    spec = replace(usual._spec, shard_order=(ShardOrderEntry(0, (1, 0)),))
    x = DTensor(values.chunk(4)[2 * column + row].clone(), spec, requires_grad=False)
    assert_close(whole(parts.gate(x, usual)), values.sin() * values)
    with pytest.raises(RuntimeError, match=r"x is mutated, .* in its shard order"):
        parts.scale_(x, usual)


def on_some_ranks(_mesh):
    mesh = DeviceMesh("cpu", [0, 1])
    x = distribute_tensor(numbers(5, 3), mesh, [Shard(0)], src_data_rank=None)
    result = parts.total(x, 1)
    assert result.shape == (5,) and letters(result) == "0"
    assert_close(result.to_local(), numbers(5, 3).sum(1).split([3, 2, 0, 0])[dist.get_rank()])


def checks(mesh):
    yield from ((f"any-{name}", (any_placements, call)) for name, call in CALLS.items())
    for name, given, results in QUIET[mesh.ndim]:
        yield f"quiet-{name}-{given}", (quiet, name, given, results)
    if mesh.ndim == 1:
        others = (compiled, replicated, errors, other_modes, layouts)
    else:
        others = (strided_shards, flattened_views, shard_order, on_some_ranks)
    yield from ((check.__name__, (check,)) for check in others)


def main():
    mesh, outcomes = init_device_mesh("cpu", (2,) * (dist.get_world_size() // 2)), {}
    for name, (check, *arguments) in checks(mesh):
        try:
            outcomes[name] = check(*arguments, mesh) or "ok"
        except (Exception, pytest.fail.Exception):
            outcomes[name] = traceback.format_exc()
    dist.all_gather_object(every := [None] * dist.get_world_size(), outcomes)
    if dist.get_rank() == 0:
        print("\n" + json.dumps({name: sorted({one[name] for one in every}) for name in outcomes}))
