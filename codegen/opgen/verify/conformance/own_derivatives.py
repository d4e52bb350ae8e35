"""Finds out which derivatives an `existing` function has, so that only those are judged."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

from opgen.runtime.python.values import by_label, name_of, replaced
from opgen.verify.conformance import autodiff
from opgen.verify.conformance.outcome import Lacks, Skip, message_of
from opgen.verify.conformance.search import may_lack, may_lack_a_backward
from opgen.verify.sampling.samples import Samples
from opgen.verify.sampling.subject import Subject, Values, changed, copied
from opgen.verify.sampling.trial import Trial


class OwnDerivatives(NamedTuple):
    subject: Subject  # whose op claims no others
    lack: str = ""  # what it doesn't have, if anything
    is_broken: bool = False  # whether its backward raises, and not to say that there is none


_found: WeakKeyDictionary[Samples, OwnDerivatives] = WeakKeyDictionary()


def own_derivatives(samples: Samples) -> OwnDerivatives:
    """Ask autograd, on the plain sample."""
    subject, op = samples.subject, samples.op
    if not op.is_existing or not op.autograd.inputs:
        return OwnDerivatives(subject)
    if samples not in _found:
        samples.small[0].announce(subject.log)
        try:
            _found[samples] = _ask(subject, samples.small[0].values)
        except Lacks as lack:
            _found[samples] = OwnDerivatives(_without(subject, {*op.autograd.inputs}), str(lack))
    return _found[samples]


def _ask(subject: Subject, values: Values) -> OwnDerivatives:
    op = subject.op
    subject.log.stage(Trial(values, has_gradients=True))
    leaves = autodiff.leaves_of(autodiff.floating(values, op.autograd.inputs))
    given = subject.reseeded(changed(replaced(values, leaves), copied))
    nodes = {label: tensor.grad_fn for label, tensor in by_label(given, given).items()}
    with may_lack(subject):
        outputs = autodiff.differentiable_results(op, subject.run_as_given(given))
    # A write that autograd has not seen leaves a mutated argument with the history that it had.
    recorded = {n: t for n, t in outputs.items() if t.grad_fn not in (None, nodes.get(n))}
    try:
        with may_lack_a_backward(subject):
            found = autodiff.given_gradients(recorded, autodiff.weights_like(recorded), leaves)
    except (Lacks, Skip):
        raise
    except Exception as error:
        without = _without(subject, {*op.autograd.inputs})
        return OwnDerivatives(without, f"its backward raises {message_of(error)}", is_broken=True)
    silent = [label for label in leaves if label not in found]
    silent += [label for label in outputs if found and label not in recorded]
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
