"""A second call like a sample, for the checks that need two."""

from __future__ import annotations

import torch

from opgen.model.project import Op
from opgen.model.testing import Range, parts_of
from opgen.runtime.python.values import replaced
from opgen.verify.conformance.autodiff import floating
from opgen.verify.conformance.rounding import wide
from opgen.verify.sampling.subject import Values, changed


def other_values(op: Op, values: Values) -> Values:
    """Valid arguments of the same shapes."""
    if op.samples:
        return replaced(values, {n: t / 2 for n, t in floating(values, op.autograd.inputs).items()})
    rolled = changed(values, lambda t: torch.cat([t.flatten()[-1:], t.flatten()[:-1]]).view_as(t))
    # Rolled alone, they would have the same mean and maximum, and hide a kernel that pools those.
    free = floating(rolled, (name for name in values if name not in op.testing.values))
    rolled = replaced(rolled, {name: (wide(t) * 15 / 16).to(t.dtype) for name, t in free.items()})
    parts = ((name, part) for name, one in op.testing.values.items() for part in parts_of(one))
    return rolled | {n: values[n] for n, p in parts if isinstance(p, Range) and p.arrangement}
