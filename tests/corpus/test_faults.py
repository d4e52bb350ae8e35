import pytest
import torch

from corpus.registry import FAULTS
from support.commands import outcomes


def failure(spec, op, seed=0):
    with pytest.raises(AssertionError) as caught:
        outcomes(spec, op, checks=[FAULTS[op]], seed=seed)
    report = str(caught.value)
    # A check that can't judge the op fails too, but on no call. Only one fault has none to show.
    assert "\n  arguments: " in report or "no drawn result fits" in report
    return report


@pytest.mark.parametrize("op", FAULTS)
def test_it_is_caught_on_five_seeds(corpus_spec, op):
    for seed in range(5):
        report = failure(corpus_spec, op, seed)
        # A mistake in the corpus would be caught too.
        assert "the reference corpus" not in report
        assert "Error: " not in report or FAULTS[op] in ("runs", "empty") or "align" in op


@pytest.mark.parametrize(
    ("op", "arguments"),
    [
        ("past_column_32", "x=float32[1, 33]"),
        ("misplaces_tiles_off_the_edges", "a=float32[33, 1], b=float32[1, 33]"),
        ("wrong_past_200_of_multiples_of_24", "x=float32[1, 216]"),
        ("wrong_only_at_a_requested_size", "x=float32[4096, 1]"),
        ("wrong_where_a_dependent_dim_is_large", "x=float32[256, 1], table=float32[513]"),
        ("wrong_with_a_bias_and_no_weight", "x=float32[1, 1], w=None, b=float32[1]"),
        ("has_a_backward_kernel_with_no_tail", "x=float64[1, 65]"),
    ],
)
def test_a_failure_is_shrunk_to_the_smallest_shape(corpus_spec, op, arguments):
    assert f"\n  arguments: {arguments}\n" in failure(corpus_spec, op)


def test_a_failure_names_the_worst_element(corpus_spec):
    report = failure(corpus_spec, "past_column_32")
    assert "differs in 1 of 33 elements: the worst, at [0, 32], is " in report


@pytest.mark.parametrize(
    ("op", "words"),
    [
        ("overwrites_the_gradient", "writes over the gradient that comes in for result"),
        (
            "overwrites_the_gradient_that_another_formula_reads",
            "the cause may be that the backward writes",
        ),
        ("multiplies_unused_slots_by_zero", "lengths=int32[2] ["),
        ("gives_zero_a_sign", "drawn with a zero in each tensor"),
        ("assumes_a_slope_below_1", "if slope can't be what was drawn, say so in `require`"),
    ],
)
def test_a_failure_says_what_it_hangs_on(corpus_spec, op, words):
    assert words in failure(corpus_spec, op)


def test_tf32_is_off_during_a_check_and_then_as_before(corpus_spec, monkeypatch):
    from corpus.wrong_values import past_column_32

    seen = set()
    flags = torch.backends.cuda.matmul, torch.backends.cudnn
    monkeypatch.setattr(
        past_column_32, "reference", lambda x: seen.update(f.allow_tf32 for f in flags) or x
    )
    flags[0].allow_tf32 = True
    try:
        failure(corpus_spec, "past_column_32")
        assert [flag.allow_tf32 for flag in flags] == [True, True]
    finally:
        flags[0].allow_tf32 = False
    assert seen == {False}
