"""Where one of an op's dims lies in its tensors, and which tensors may hold any value."""

from __future__ import annotations

from collections.abc import Mapping

from torch import Tensor

from opgen.model import expr as e
from opgen.model import rules as r
from opgen.model.project import Op
from opgen.model.testing import BATCH, Between, parts_of
from opgen.runtime.python.values import by_label, name_of
from opgen.spec.analysis.batching import forms_of
from opgen.verify.conformance.autodiff import GRADIENT_OF, Tensors, floating
from opgen.verify.conformance.batch_checks import axes_without
from opgen.verify.conformance.outcome import NotApplicable
from opgen.verify.sampling.subject import Values


class Rows:
    """The indices of a dim in one call. Of a group, they are those of its last dim."""

    def __init__(self, op: Op, dim: str, values: Values) -> None:
        if any(dim in group.variables for group in op.rules.item_groups):
            raise NotApplicable
        self.dim, self._places = dim, _places(op, dim)
        found = self._with_place(values)
        self.count = max((tensor.shape[axis] for tensor, axis in found.values()), default=0)
        self.axes = self.axes_in(values)  # by the label of each input that has them all
        owners = (name for name in op.rules.axes.values() if name in self.axes)
        is_worked_along = any(
            axes_without(op, values, {name: values[name]}, self.axes[name]) is None
            for name in owners
        )
        if not self.count or is_worked_along:
            raise NotApplicable

    def _with_place(self, values: Values) -> dict[str, tuple[Tensor, int]]:
        found = {}
        for label, tensor in by_label(values, values).items():
            place = self._places.get(name_of(label.removeprefix(GRADIENT_OF)))
            if place is not None and -tensor.dim() <= place < tensor.dim():
                found[label] = tensor, place % tensor.dim()
        return found

    def axes_in(self, values: Values) -> dict[str, int]:
        """By label, for arguments, results or gradients. A broadcast tensor is left out."""
        found = self._with_place(values).items()
        return {label: axis for label, (t, axis) in found if t.shape[axis] == self.count}


def _places(op: Op, dim: str) -> dict[str, int]:
    wanted = r.Batch() if dim == BATCH else e.Variable(op.rules.variables[dim], dim)
    found = {}
    for name in (*op.rules.inputs, *op.rules.results):
        forms = forms_of(name, op.rules) or []
        places = {_place(form, wanted) for form in forms}
        if len(places) == 1 and (place := places.pop()) is not None:
            found[name] = place
        elif name in op.rules.inputs and any(wanted in form.axes for form in forms):
            raise NotApplicable
    return found


def _place(form: r.Form, axis: r.Axis) -> int | None:
    if form.axes.count(axis) != 1:
        return None
    index = form.axes.index(axis)
    if all(map(r.is_single, form.axes[index + 1 :])):
        return index - len(form.axes)
    return index if all(map(r.is_single, form.axes[: index + 1])) else None


def data_tensors(op: Op, values: Mapping[str, object]) -> Tensors:
    """The floating inputs that the YAML doesn't show to be indices, labels or coordinates."""
    others = () if op.autograd.is_outside else op.autograd.non_differentiable
    names = (
        name
        for name in values
        if name not in others
        if all(isinstance(part, Between) for part in parts_of(op.testing.values.get(name)))
    )
    return floating(dict(values), names)
