"""`rows` and `aligned`."""

import pytest
import torch
from torch.testing import assert_close

from support.commands import outcomes
from support.transforms import BACKWARD, FORWARD

SAME, COPY = "same", "copy"


def lying(shape, strides, offset=0):
    return torch.arange(200.0).as_strided(shape, strides, offset)


@pytest.mark.parametrize(
    ("rule", "x", "memory", "strides"),
    [
        ("rows", lying((2, 3), (7, 1), 1), SAME, [7, 1]),
        ("rows", lying((2, 3), (0, 1)), SAME, [0, 1]),
        ("rows", lying((2, 3), (1, 2)), COPY, [3, 1]),
        ("rows", lying((2, 3), (6, 2)), COPY, [3, 1]),
        ("rows", lying((3, 1), (1, 3)), COPY, [1, 1]),
        ("aligned", lying((2, 4), (4, 1), 4), SAME, [4, 1]),
        ("aligned", lying((2, 4), (4, 1), 1), COPY, [4, 1]),
        ("aligned", lying((2, 4), (8, 1)), COPY, [4, 1]),
        ("aligned", lying((2, 5), (5, 1)), COPY, [8, 1]),
        ("aligned", lying((2, 5), (8, 1)), SAME, [8, 1]),
        ("aligned", lying((1, 5), (5, 1)), SAME, [5, 1]),
        ("aligned_rows", lying((2, 5), (12, 1), 8), SAME, [12, 1]),
        ("aligned_rows", lying((2, 5), (12, 1), 2), COPY, [8, 1]),
        ("aligned_rows", lying((2, 5), (10, 1)), COPY, [8, 1]),
        ("aligned_rows", lying((2, 4), (8, 2)), COPY, [4, 1]),
        ("aligned_columns", lying((5, 2), (1, 8)), SAME, [1, 8]),
        ("aligned_columns", lying((5, 2), (1, 5)), COPY, [1, 8]),
        ("aligned_columns", lying((5, 4), (4, 1)), COPY, [1, 8]),
    ],
)
def test_an_input_is_copied_only_if_it_must_be(tuned, rule, x, memory, strides):
    address, *seen = getattr(tuned, f"place_of_{rule}")(x).tolist()
    assert (SAME if address == x.data_ptr() else COPY, seen) == (memory, strides)
    assert rule == "rows" or address % 16 == 0


def test_a_view_at_an_odd_offset(tuned):
    x = torch.arange(9.0)[1:].view(2, 4)
    assert_close(tuned.doubled(x), 2 * x)
    assert_close(tuned.doubled(x, out=torch.empty(9)[1:].view(2, 4)), 2 * x)


def test_a_result_is_padded_as_tracing_expects(tuned):
    x = lying((3, 5), (8, 1))
    for function in (tuned.doubled, tuned.same):  # the second returns what others hold
        result = function(x)
        assert result.stride() == function(x.to("meta")).stride() == (8, 1)
        assert result.data_ptr() % 16 == 0 and result.data_ptr() != x.data_ptr()
    assert_close(tuned.same(x), x)
    assert_close(tuned.doubled(x, out=torch.empty(0)), 2 * x)


def test_a_mutated_input_is_copied_back(tuned):
    whole = torch.arange(12.0)
    tuned.doubled_in_place(whole[1:11].view(2, 5))
    assert whole.tolist() == [0, *range(2, 22, 2), 11]


def test_vmap_still_folds(tuned):
    x = torch.randn(7, 3, 5)
    with torch.profiler.profile() as profile:
        result = torch.vmap(tuned.doubled)(x)
    assert_close(result, 2 * x)
    assert sum(event.name.endswith("::doubled") for event in profile.events()) < 7


def test_inductor_with_sizes_that_vary(tuned):
    torch.compiler.reset()
    function = torch.compile(lambda x: tuned.doubled(x[:, 1:]).sum(0), fullgraph=True, dynamic=True)
    for width in (6, 9, 14):
        x = torch.randn(3, width)
        assert_close(function(x), 2 * x[:, 1:].sum(0))


@pytest.mark.parametrize("how", [*BACKWARD, *FORWARD])
def test_under_transforms(tuned, how):
    observe, x = (BACKWARD | FORWARD)[how], torch.randn(3, 5)
    assert_close(observe(tuned.doubled, x), observe(lambda x: 2 * x, x))


def test_the_checks_pass(tuned):
    checks = ["runs", "opcheck", "fake", "strided", "empty", "written", "autogen", "sharding"]
    assert outcomes(tuned.spec, "doubled", checks=checks) == dict.fromkeys(checks, "ok")
