"""Finds out which derivatives an `existing` function has, so that only those are judged."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from opgen.runtime.python.values import name_of, replaced
from opgen.verify.conformance import autodiff
from opgen.verify.conformance.outcome import Lacks
from opgen.verify.conformance.search import may_lack
from opgen.verify.sampling.samples import Samples
from opgen.verify.sampling.subject import Subject
from opgen.verify.sampling.trial import Trial


class OwnDerivatives(NamedTuple):
    subject: Subject  # whose op claims no others
    lack: str = ""  # what it doesn't have, if anything


def own_derivatives(samples: Samples) -> OwnDerivatives:
    """Ask autograd, on the plain sample."""
    subject, op = samples.subject, samples.op
    if not op.is_existing or not autodiff.backward_inputs(op):
        return OwnDerivatives(subject)
    samples.small[0].announce(subject.log)
    values = samples.small[0].values
    subject.log.stage(Trial(values, has_gradients=True))
    leaves = autodiff.leaves_of(autodiff.floating(values, op.autograd.inputs))
    try:
        with may_lack(subject):
            outputs = autodiff.differentiable_results(op, subject.run(replaced(values, leaves)))
            weights = autodiff.weights_like(outputs)
            found = autodiff.given_gradients(outputs, weights, leaves) if leaves else {}
    except Lacks as lack:
        return OwnDerivatives(_without(subject, set(op.autograd.inputs)), str(lack))
    silent = [label for label in leaves if label not in found]
    silent += [label for label, tensor in outputs.items() if found and not tensor.requires_grad]
    if not silent or not outputs:
        return OwnDerivatives(subject)
    names = dict.fromkeys(map(name_of, silent))
    what = f"it has no gradient for {', '.join(names)}" if found else "it records no gradient"
    return OwnDerivatives(_without(subject, set(names)), what)


def _without(subject: Subject, names: set[str]) -> Subject:
    autograd = subject.op.autograd
    autograd = replace(
        autograd,
        inputs=tuple(name for name in autograd.inputs if name not in names),
        non_differentiable=autograd.non_differentiable | names,
    )
    return replace(subject, op=replace(subject.op, autograd=autograd))
