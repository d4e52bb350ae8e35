import json
import sys
from functools import cache

import pytest

from integrations.sharded_calls import CALLS, QUIET
from support.commands import outcomes
from support.projects import ROOT, python_in, run


@cache
def on_ranks(folder, count):
    script = ROOT / "tests/integrations/on_ranks.py"
    path = {"PYTHONPATH": f"{folder / 'python'}:{ROOT / 'tests'}"}
    output = run(sys.executable, "-P", ROOT / "tests/support/ranks.py", script, count, env=path)
    return json.loads(next(line for line in output.splitlines() if line.startswith("{")))


def assert_passes(parts, count, check):
    found = on_ranks(parts.folder, count)[check]
    if len(found) == 1 and found[0].startswith("skip: "):
        pytest.skip(found[0])
    assert found == ["ok"], "\n".join(found)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("count", [2, 4])
def test_any_placements_give_the_results_and_gradients_of_one_process(parts, count, name):
    assert_passes(parts, count, f"any-{name}")


@pytest.mark.parametrize(
    ("count", "name", "given"), [(2 * n, *row[:2]) for n, rows in QUIET.items() for row in rows]
)
def test_no_collective_runs_where_the_rules_allow_none(parts, count, name, given):
    assert_passes(parts, count, f"quiet-{name}-{given}")


@pytest.mark.parametrize("check", ["compiled", "replicated", "errors", "other_modes", "layouts"])
def test_on_two_processes(parts, check):
    assert_passes(parts, 2, check)


@pytest.mark.parametrize(
    "check", ["strided_shards", "flattened_views", "shard_order", "on_some_ranks"]
)
def test_on_four_processes(parts, check):
    assert_passes(parts, 4, check)


def test_it_is_imported_only_when_used_and_may_come_second(parts):
    """`on_ranks` has the other order."""
    script = """
        import sys, torch
        before = set(sys.modules)
        import parts
        added = set(sys.modules) - before
        late = ("dtensor", "sharding", "flops", "_export", "_missing", "._torchscript")
        assert not [m for m in added if m.endswith(late) or m.startswith(("torch.", "onnx"))]

        import importlib.util
        assert importlib.util.find_spec("torch.distributed.tensor")  # which imports nothing
        from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
        store = torch.distributed.HashStore()
        torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
        x = distribute_tensor(torch.ones(2, 3), init_device_mesh("cpu", (1,)), [Shard(0)])
        print(parts.total(x, 1).placements)
        """
    assert "(Shard(dim=0),)" in python_in(parts.folder, script)


@pytest.mark.parametrize(
    "op", ["product", "norm", "_norm_backward", "gate", "softmax", "total", "lookup", "step"]
)
def test_true_claims_pass_the_sharding_check(parts, op):
    assert outcomes(parts.folder / "ops.yaml", op, checks=["sharding"]) == {"sharding": "ok"}
