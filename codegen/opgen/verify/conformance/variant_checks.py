"""Checks that an op's `out=` and in-place variants give what the op does."""

from __future__ import annotations

from functools import partial

import torch

from opgen.emit.python.signatures import function_name
from opgen.runtime.python.values import show
from opgen.verify.conformance.compare import assert_agrees
from opgen.verify.conformance.outcome import NotApplicable
from opgen.verify.conformance.rounding import Rounding
from opgen.verify.conformance.search import check_each
from opgen.verify.mismatch import Mismatch
from opgen.verify.sampling.samples import Samples
from opgen.verify.sampling.subject import Subject, Values, changed, copied

_MARGIN = 64  # bytes on either side of a buffer, which keep it aligned
_PATTERN = 0x5A


def autogen(subject: Subject, samples: Samples) -> None:
    variants = subject.op.variants
    if not variants:
        raise NotApplicable
    if "out" in variants:
        check_each(samples, samples.brief(), partial(_with_out, subject))
    if "inplace" in variants:
        try:
            check_each(samples, samples.small, partial(_in_place, subject))
        except NotApplicable:
            message = "no drawn result fits the first argument, so the in-place variant only raises"
            raise Mismatch(message) from None


def _with_out(subject: Subject, values: Values) -> None:
    """Check `out=` on buffers that hold a pattern, with margins that show a stray write."""
    plain = Rounding(subject, subject.run, values)
    wholes = {
        name: torch.full(
            [t.untyped_storage().nbytes() + 2 * _MARGIN],
            _PATTERN,
            dtype=torch.uint8,
            device=t.device,
        )
        for name, t in plain.expected.items()
    }
    buffers = [
        wholes[name][_MARGIN:-_MARGIN].view(t.dtype).as_strided(t.shape, t.stride())
        for name, t in plain.expected.items()
    ]
    out = tuple(map(torch.detach, buffers)) if len(buffers) > 1 else buffers[0].detach()
    subject.run(changed(values, copied), partial(subject.wrapper, out=out))
    for name, whole in wholes.items():
        if not (torch.cat([whole[:_MARGIN], whole[-_MARGIN:]]) == _PATTERN).all():
            raise Mismatch(f"with out=, the kernel writes outside the buffer for {name}")
    written = dict(zip(plain.expected, buffers, strict=True))
    assert_agrees(written, plain, "with out=, against a plain call")


def _in_place(subject: Subject, values: Values) -> None:
    plain, first = Rounding(subject, subject.run, values), subject.op.schema.arguments[0].name
    ((name, expected),) = plain.expected.items()
    if show(expected) != show(values[first]):
        raise NotApplicable
    copies = changed(values, copied)
    subject.run(copies, getattr(subject.generated, function_name(subject.op.variants["inplace"])))
    assert_agrees({name: copies[first]}, plain, "in place, against a plain call")
