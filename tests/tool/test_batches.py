"""Which ops are compiled as one file. tests/targets runs projects that are built so."""

import pytest

from opgen.build.batches import plan_batches
from opgen.build.manifest import read_manifest
from support.commands import invoke


def entries(count):
    return {f"f{n}": "(Tensor x) -> Tensor\n  dispatch: {CPU: my::same}" for n in range(count)}


@pytest.fixture
def plan(tmp_path):
    def plan(ops, jobs=2):
        text = "".join(f"- func: {name}{rest}\n" for name, rest in ops.items())
        (tmp_path / "ops.yaml").write_text(f"namespace: m\nops:\n{text}")
        invoke(tmp_path, "generate")
        manifest = read_manifest(tmp_path, "csrc/generated")
        names = {f"csrc/generated/ops/{name}.cpp": name for name in ops}
        batches = plan_batches(tmp_path / "build", manifest, list(names), jobs)
        assert sorted(source for batch in batches for source in batch) == sorted(names)
        return {frozenset(map(names.get, batch)) for batch in batches}

    return plan


@pytest.mark.parametrize(
    ("count", "jobs", "sizes"), [(25, 2, [8, 8, 9]), (6, 2, [3, 3]), (3, 16, [1, 1, 1])]
)
def test_batches_are_even_and_keep_every_job_busy(plan, count, jobs, sizes):
    assert sorted(map(len, plan(entries(count), jobs))) == sizes


def test_a_change_disturbs_only_the_batch_of_its_op(plan):
    ops = entries(6)
    first = plan(ops)
    assert plan(ops, jobs=16) == first
    ops = entries(7)
    assert plan(ops) == first | {frozenset(["f6"])}
    ops["f0"] += "\n  autocast: fp32"
    del ops["f2"]
    assert plan(ops) == set(map(frozenset, [["f0"], ["f4"], ["f1", "f3", "f5"], ["f6"]]))


@pytest.mark.parametrize(
    "rival",
    [
        "(Tensor! x) -> Tensor\n  dispatch: {CPU: my::other}",
        "() -> ()\n  dispatch: {CPU: my::other::f}",
    ],
    ids=["overload", "namespace"],
)
def test_a_kernel_whose_name_has_another_meaning_is_compiled_alone(plan, rival):
    ops = entries(2) | {"g": "(Tensor x) -> Tensor\n  dispatch: {CPU: my::other}", "h": rival}
    batches = plan(ops, jobs=1)
    assert frozenset(["g"]) in batches and any(batch >= {"f0", "f1"} for batch in batches)


@pytest.mark.parametrize("inner", ["std", "torch"])
def test_a_kernel_whose_namespace_hides_another_is_compiled_alone(plan, inner):
    ops = entries(2) | {"g": f"(Tensor x) -> Tensor\n  dispatch: {{CPU: my::{inner}::f}}"}
    assert plan(ops, jobs=1) == {frozenset(["g"]), frozenset(["f0", "f1"])}


def test_a_damaged_record_is_made_again(plan, tmp_path):
    first = plan(entries(6))
    (tmp_path / "build/batches.json").write_text('[{"csrc')
    assert plan(entries(6)) == first
