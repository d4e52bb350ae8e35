"""Arguments that share memory with each other, and results that share it with a kernel."""

import pytest
import torch
from torch.testing import assert_close

from support.differential import error_of, numbers

TWICE = {
    "transposed": lambda m: [m.T, m.T],
    "a row and a column": lambda m: [m[0], m[:, 0]],
    "columns that overlap": lambda m: [m[:, :3], m[:, 2:]],
    "every second and every third": lambda m: [m.view(-1)[1::2], m.view(-1)[::3]],
}
APART_OR_NOT_COPIED = {
    "the same": lambda m: [m, m],
    "two columns": lambda m: [m[:, 0], m[:, 1]],
    "two blocks of columns": lambda m: [m[:, :2], m[:, 2:]],
    "a row and a column that miss": lambda m: [m[0, 1:], m[:, 0]],
    "even and odd": lambda m: [m.view(-1)[::2], m.view(-1)[1::4]],
}


def bumped(bump, views):
    bump(views(matrix := torch.zeros(4, 4)))
    return matrix


@pytest.mark.parametrize("op", ["bump", "bump_inside"])
@pytest.mark.parametrize("name", TWICE)
def test_no_write_is_lost_to_a_copy(edges, op, name):
    with pytest.raises(RuntimeError, match=r"edges::bump.*: xs\[0\] and xs\[1\] share memory"):
        bumped(getattr(edges, op), TWICE[name])


@pytest.mark.parametrize("op", ["bump", "bump_inside"])
@pytest.mark.parametrize("name", APART_OR_NOT_COPIED)
def test_other_views_of_one_matrix_are_all_written(edges, op, name):
    views = APART_OR_NOT_COPIED[name]
    expected = bumped(lambda xs: torch._foreach_add_(xs, 1), views)
    assert_close(bumped(getattr(edges, op), views), expected)


def test_random_views_are_refused_exactly_where_a_write_would_be_lost(edges):
    def view(matrix):
        for dim in range(3):
            start, step = torch.randint(1, 4, [2]).tolist()
            matrix = matrix.movedim(dim, 0)[start::step].movedim(0, dim)
        return matrix.permute(torch.randperm(3).tolist())

    refused = 0
    for seed in range(200):
        found, expected = torch.zeros(5, 6, 7), torch.zeros(5, 6, 7)
        torch.manual_seed(seed)
        torch._foreach_add_([view(expected), view(expected.view(7, 5, 6))], 1)
        torch.manual_seed(seed)
        try:
            edges.bump([view(found), view(found.view(7, 5, 6))])
        except RuntimeError:
            refused += 1
            assert expected.max() == 2 and not found.any()
        else:
            assert_close(found, expected)
    assert 20 < refused < 180


@pytest.mark.parametrize("edges", ["python"], indirect=True)
@pytest.mark.parametrize("op", ["bump", "bump_inside", "bump_inline"])
def test_nor_in_compiled_code(edges, op):
    torch.compiler.reset()
    bump = getattr(edges, op)
    compiled = torch.compile(lambda m: bump([m.T, m.T]), backend="aot_eager", fullgraph=True)
    with pytest.raises(RuntimeError, match="share memory"):
        compiled(torch.zeros(2, 3))


@pytest.mark.parametrize("edges", ["python"], indirect=True)
@pytest.mark.parametrize("op", ["bump_inside", "bump_inline"])
def test_the_check_fixes_no_size(edges, op):
    torch.compiler.reset()
    bump = getattr(edges, op)
    compiled = torch.compile(lambda m: bump([m[:, 0], m[:, 1]]), backend="aot_eager", dynamic=True)
    for rows in (3, 4):
        with torch.compiler.set_stance("fail_on_recompile" if rows > 3 else "default"):
            compiled(matrix := torch.zeros(rows, 2))
        assert matrix.eq(1).all()


def test_nor_to_a_lazy_bit(edges):
    lazy = torch._neg_view(torch.zeros(2))
    with pytest.raises(RuntimeError, match="share memory"):
        edges.bump([lazy, lazy])


@pytest.mark.parametrize(
    "call",
    [
        lambda f, x: torch.vmap(f)(x[1:], x[:-1]),
        lambda f, x: torch.vmap(f)(x[0].expand(3, 3), x.clone()),
        lambda f, x: torch.vmap(f, in_dims=(0, None))(x, x[0]),
        lambda f, x: torch.vmap(f, in_dims=(0, 1))(x, x),
        lambda f, x: torch.vmap(torch.vmap(f))(x[1:], x[:-1]),
    ],
    ids=["shifted", "expanded", "one sample", "transposed", "nested"],
)
def test_samples_that_overlap_under_vmap(whole, call):
    ours, torchs = (
        error_of(lambda f: call(f, numbers(3, 3)), f)[1] for f in (whole.scale_, torch.Tensor.mul_)
    )
    assert "whole::scale_: " + torchs.partition(".")[0] in ours


def test_a_write_in_the_gap_of_an_expanded_input(zoo):
    """The input spans as many elements as it has, and yet it is not dense."""
    base = torch.ones(4)
    assert zoo.dtypes_seen([base[::3].expand(2, 2)], torch.ones(1), base[1:3], None)


def test_each_sample_may_be_passed_twice_under_vmap(whole):
    torch.vmap(whole.scale_)(x := numbers(3, 2), x)
    assert_close(x, numbers(3, 2) ** 2)


def test_a_result_does_not_live_in_the_kernels_buffer(edges):
    first, second = edges.borrowed(torch.ones(2)), edges.borrowed(torch.zeros(2))
    assert (first.tolist(), second.tolist()) == ([1, 1], [0, 0])
    a, b = edges.borrowed_twice(torch.ones(2))
    a.add_(1)
    assert b.tolist() == [1, 1]


@pytest.mark.parametrize("size", [1, 3])
def test_a_result_has_no_lazy_bit(edges, size):
    found = edges.negated(torch.ones(size), False)
    assert not found.is_neg() and found.tolist() == [-1] * size


def test_lazy_bits_under_inductor(edges):
    def function(x, z):
        return edges.negated(x, False) + 1, edges.negated(x, True) + 1, edges.conjugated(z) * 2

    torch.compiler.reset()
    compiled = torch.compile(function, fullgraph=True)
    for _ in range(2):  # torch watches the first run through a dispatch mode
        found = compiled(torch.full([3], 2.0), torch.tensor([1j]))
        assert [one.tolist() for one in found] == [[-1] * 3, [-1] * 3, [-2j]]
