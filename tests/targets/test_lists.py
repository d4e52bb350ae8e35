"""What formulas over lists save."""

import torch
from torch.autograd import grad

from support.differential import numbers


def saved_by(function):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        function()
    return len(saved)


def test_a_list_is_saved_only_for_its_values(whole):
    xs, w = [numbers(2).requires_grad_(), numbers(3)], numbers()
    assert saved_by(lambda: whole.sums(xs)) == 0
    assert saved_by(lambda: whole.scale_all(xs, w)) == 1
    assert saved_by(lambda: whole.scale_all(xs, w.requires_grad_())) == 3


def test_any_subset_may_require_grad(whole):
    for flags in range(1, 8):
        xs = [numbers(2).requires_grad_(bool(flags >> index & 1)) for index in range(3)]
        results = whole.scale_all(xs, torch.tensor(2.0).double())
        wanted = [index for index, x in enumerate(xs) if x.requires_grad]
        found = grad(results[0].sum() + 3 * results[2].sum(), [xs[index] for index in wanted])
        assert [g[0].item() for g in found] == [[2, 0, 6][index] for index in wanted]
