"""Which dims the analysis lets DTensor split."""

import pytest
import yaml

from opgen.spec.analysis.project import read_project


def read(tensors="T[N, D]", func="f(Tensor x, int n) -> Tensor", **keys):
    rules = {"x, result": tensors} if isinstance(tensors, str) else tensors
    entry = {"func": func, "dispatch": {"CPU": "a:b"}, "tensors": rules} | keys
    project = read_project(yaml.safe_dump({"namespace": "m", "ops": [entry]}).encode())
    return project.ops[0].shardable, "\n".join(project.warnings)


@pytest.mark.parametrize(
    ("keys", "dims"),
    [
        ({}, ""),
        ({"tensors": "T[..., D]"}, ""),
        ({"tensors": "T[..., D]", "batchable": "..."}, "..."),
        ({"tensors": "T[..., D]", "tags": "pointwise"}, "D ..."),
        ({"tags": "pointwise", "func": "f(Tensor x, Tensor unruled) -> Tensor"}, ""),
        ({"batchable": "N"}, "N"),
        ({"tensors": "T[*S]", "func": "f(Tensor x, int dim) -> Tensor", "batchable": "S"}, "S"),
        ({"tags": "pointwise", "require": "D % 8 == 0"}, "N"),
        ({"tags": "pointwise", "require": "x.size(-1) > 0"}, "N"),
        ({"tags": "pointwise", "require": "x.shape[0] > 0"}, "D"),
        ({"tags": "pointwise", "require": "x.shape[n] > 0"}, ""),
        ({"tags": "pointwise", "require": "x.numel() > 0"}, ""),
        ({"tags": "pointwise", "require": ["x.dim() == 2", "x.stride(1) == 1"]}, "N D"),
        ({"tags": "pointwise", "tensors": "T[..., D]", "require": "x.shape[0] > 0"}, ""),
        ({"tags": "pointwise", "let": {"M": "N + 1"}, "dispatch": {"CPU": "a:b(x, M)"}}, "D"),
        ({"tags": "pointwise", "scratch": {"a": "T[N]", "b": "T[2 * D]"}}, "N"),
        ({"tags": "pointwise", "tensors": {"x": "T[N, 2 * D]", "result": "T[N, D]"}}, "N"),
        ({"tags": "pointwise", "tensors": {"x": "T[*S]", "result": "T[*S[1:], S[0]]"}}, "S"),
        ({"tags": "pointwise", "tensors": {"x": "T[*S]", "result": "T[S[0] + 1]"}}, ""),
        ({"tags": ["pointwise", "nondeterministic_seeded"]}, ""),
    ],
)
def test_the_dims_that_may_be_split(keys, dims):
    assert read(**keys)[0] == dict.fromkeys(dims.split(), False)


@pytest.mark.parametrize(
    ("keys", "why"),
    [
        ({"require": "N > 0"}, "a rule, condition or call reads its size"),
        ({"tags": "nondeterministic_seeded"}, "the op is random"),
        ({"tensors": {"x": "T[N, D]"}}, "a return has no rule"),
        ({"tensors": {"x": "T[N]", "result": "T[dynamic()]"}}, "a result's length depends"),
    ],
)
def test_a_claim_that_can_have_no_effect_gets_a_warning(keys, why):
    dims, warnings = read(shardable="N", **keys)
    assert not dims and f"N is never split, since {why}" in warnings


@pytest.mark.parametrize(
    "typed", ["[...]", "...", '"..."', "['...']", "[D, ...]", "\n  - ...", "[…]"]
)
def test_the_ways_to_list_batch_dims(typed):
    entry = "- func: f(Tensor x) -> Tensor\n  tensors:\n    x, result: T[..., D]\n"
    project = read_project(f"namespace: m\nops:\n{entry}  batchable: {typed}\n".encode())
    assert project.ops[0].batching.core_ranks and "..." in project.ops[0].shardable
    assert not project.warnings


@pytest.mark.parametrize(
    ("result", "advice"),
    [("T[prod(B)]", "write only a bare `*B` in rules"), ("T[D]", "list it under `shardable`")],
)
def test_shardable_is_advised_only_where_it_has_an_effect(result, advice):
    tensors = {"x": "T[*B, D]", "result": result}
    warnings = read(tensors, batchable="B")[1]
    assert advice in warnings
    assert ("`shardable`" in warnings) == bool(read(tensors, shardable="B")[0])
