"""The differential test of writes, lists, derived tangents, fallbacks and in-place variants."""

from dataclasses import replace

import pytest
import torch

import opgen
from opgen.loading.load import loaded_projects
from opgen.recording.call import leaves_in
from opgen.spec.analysis.project import load_project
from support import differential as observers
from support.differential import compare

pytestmark = pytest.mark.filterwarnings("ignore:.*has no cpu kernel")


def two_written(ops, w, x, total):
    x, total = x * 1, total * 1
    return ops.add_and_scale(w, x, total), x, total


def two_views(ops, w, both):
    both = both * 1
    return ops.add_and_scale(w, both[0], both[2])[1], both


def one_view(ops, x, w):
    base = x * 1
    ops.scale_(base[1:], w)
    return base


def new_value_of_a_view(ops, x):
    base = x * 1
    ops.exp_(base.T[1])
    return base


def into_a_constant(ops, x):
    base = x.detach() * 3
    ops.square_into(x[0], out=base[1])
    return base


def remembered(ops, x, y):
    last = y.detach() * 1
    return ops.remember(x, last) * last * y


def stepped(ops, a, b, update, rate):
    params = [a * 1, (base := b * 1)[0]]
    ops.step(params, [update, update[0] * 2], rate)
    return params[0], base


def mixed(ops, x, y):
    x, ys = x * 1, [y * 1, y * 2]
    return ops.mix_(x, ys), x, ys


CASES = {
    "returned": (lambda ops, x, w: ops.scale_(x * 1, w), [(2, 3), (3,)]),
    "twice": (lambda ops, x, w: ops.scale_(ops.scale_(x * 1, w), w), [(3,), (3,)]),
    "one view": (one_view, [(3, 2), (2,)]),
    "new value of a view": (new_value_of_a_view, [(2, 2)]),
    "written and returned": (lambda ops, x, w: (ops.square_(y := x * 1, w), y), [(2,), (2,)]),
    "a view and a result": (lambda ops, x: ops.square_((y := x * 1)[1]) * y, [(2, 2)]),
    "only the result": (lambda ops, x: ops.square_(x * 1), [(2,)]),
    "two written": (two_written, [(2,), (2,), (2,)]),
    "two views": (two_views, [(2,), (3, 2)]),
    "overwritten": (lambda ops, x, y: ops.square_into(x, out=y * 1) * y, [(3,), (3,)]),
    "into a constant": (into_a_constant, [(2, 2)]),
    "buffer": (remembered, [(3,), (3,)]),
    "list": (lambda ops, a, b, w: ops.scale_all([a, b, a], w), [(2,), (1, 3), ()]),
    "unused item": (lambda ops, a, w: ops.scale_all([a.detach(), a, a], w)[1], [(2,), ()]),
    "None items": (lambda ops, a, b, w: ops.squares([None, a, None, b], w), [(2,), (2,), (2,)]),
    "None results": (lambda ops, a, b: ops.negate([a, None, b * b])[::2], [(2,), (3,)]),
    "no items": (lambda ops, w: (ops.squares([], w), ops.scale_all([], w[0])), [(2,)]),
    "written list": (stepped, [(2, 2), (2, 2), (2, 2), ()]),
    "shapes of items": (lambda ops, a, b: ops.sums([a * a, b]), [(2,), (1, 3)]),
    "adjoint": (lambda ops, x: ops.gather(ops.spread(x, 2) ** 2), [(3,)]),
    "two results": (lambda ops, x, y: ops.both(x, y), [(3,), (3,)]),
    "by reference": (lambda ops, x, w: ops.wave(x, w, shift=0.5), [(2, 1), (2,)]),
    "higher orders by reference": (lambda ops, x, w: ops.cube(x, w), [(2,), (2,)]),
    "write by reference": (mixed, [(2,), (2,)]),
    "no kernel": (lambda ops, x, w: ops.norm(x, w), [(2, 3), (3,)]),
    "in-place variant": (lambda ops, x, w: ops.wave_(x * 1, w), [(2, 2), (2,)]),
    "variant on a view": (lambda ops, x, w: (ops.norm_((y := x * 1)[1], w), y)[1], [(2, 2), (2,)]),
}


@pytest.mark.parametrize("observer", ["backward", "transforms", "under_autocast", "compiled"])
@pytest.mark.parametrize("name", CASES)
def test_under_each_target(whole, plain, name, observer):
    compare(getattr(observers, observer), whole, plain, *CASES[name])


# These add nothing that C++ takes part in.
@pytest.mark.parametrize("whole", ["python"], indirect=True)
@pytest.mark.parametrize(
    "observer", ["forward", "nested", "batched", "vectorized", "checkpointed", "exported"]
)
@pytest.mark.parametrize("name", CASES)
def test_in_the_python_runtime(whole, plain, name, observer):
    compare(getattr(observers, observer), whole, plain, *CASES[name])


@pytest.fixture
def with_references(whole, plain, monkeypatch):
    """Each op gets its plain version as a reference, or what `change` makes of that."""

    def give(change):
        def referred(op):
            name = op.schema.name
            if op.fallback or not hasattr(plain, name):
                return op
            monkeypatch.setattr(plain, f"watched_{name}", change(getattr(plain, name)), False)
            return replace(op, reference=f"whole_plain:watched_{name}")

        project = load_project(whole.spec)
        project = replace(project, ops=tuple(map(referred, project.ops)))
        monkeypatch.setitem(loaded_projects, project.namespace, (project, whole.spec.parent))

    return give


def gradients_of(ops, name):
    torch.manual_seed(0)
    function, shapes = CASES[name]
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    outputs = [one for one in leaves_in(function(ops, *inputs)) if one is not None]
    sum(one.sin().sum() for one in outputs).backward()
    return [*outputs, *(one.grad for one in inputs)]


def with_steeper_gradients(function):
    def steeper(*args, **kwargs):
        for tensor in leaves_in([*args, *kwargs.values()]):
            if getattr(tensor, "requires_grad", False):
                hooked = tensor if tensor._base is None else tensor._base  # which a write spares
                hooked.register_hook(lambda gradient: None if gradient is None else gradient * 1.1)
        return function(*args, **kwargs)

    return steeper


BY_REFERENCE = {"write by reference", "no kernel", "variant on a view"}
WITH_FALLBACK = {"by reference", "higher orders by reference", "in-place variant"}


@pytest.mark.parametrize("name", [name for name in CASES if name not in BY_REFERENCE])
def test_watch_hears_each_gradient_and_changes_none(whole, with_references, name):
    expected = gradients_of(whole, name)
    with_references(lambda function: function)
    with opgen.watch(whole) as report:
        torch.testing.assert_close(gradients_of(whole, name), expected, rtol=0, atol=0)
    assert any(op.gradients for op in report.ops.values()), report
    assert not any(op.unchecked_gradients for op in report.ops.values()), report
    if name not in WITH_FALLBACK:
        with_references(with_steeper_gradients)
        with pytest.raises(opgen.Mismatch, match="the gradient of"), opgen.watch(whole):
            gradients_of(whole, name)
