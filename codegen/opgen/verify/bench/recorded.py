"""Times an op on the calls that were recorded most often."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from opgen.recording.call import Call, views_in
from opgen.recording.reader import Recorded
from opgen.runtime.python.values import name_of
from opgen.verify.bench.measure import Request, Row, blank_row, failed, rows_of
from opgen.verify.conformance import autodiff
from opgen.verify.sampling.drawing import CannotDraw
from opgen.verify.sampling.plan import Plan
from opgen.verify.sampling.recorded import (
    by_name,
    device_for,
    device_of,
    dtype_of,
    of_dtypes,
    real_values,
    requiring_grad,
    show_call,
    why_absent,
)
from opgen.verify.sampling.sample import Sample
from opgen.verify.sampling.subject import Subject

_MOST_SHAPES = 12


def _commonest(calls: Sequence[Recorded]) -> list[tuple[Recorded, int]]:
    """A call with values for each shape, and how many calls it stands for.

    Calls that differ only in floats take the same time. So do most that differ only in other
    numbers, such as a seed, which decides for those that were stored without values.
    """

    def tensors(call: Call) -> str:
        return repr(views_in(call.given))

    def shape(call: Call) -> str:
        return repr([one for one in call.given if not isinstance(one, float)])

    stored = [one for one in reversed(calls) if one.has_values]
    by_shape = {shape(one.call): one for one in stored}
    by_tensors = {tensors(one.call): shape(one.call) for one in stored}
    counts = Counter(dict.fromkeys(by_shape, 0))
    for one in calls:
        key = shape(one.call) if shape(one.call) in by_shape else by_tensors.get(tensors(one.call))
        if key:
            counts[key] += one.count
    return [(by_shape[key], count) for key, count in counts.most_common(_MOST_SHAPES)]


def measure_calls(request: Request, calls: Sequence[Recorded], subject: Subject) -> Iterator[Row]:
    blank, chosen = blank_row(subject), _commonest(of_dtypes(calls, request.selection))
    if not chosen:
        yield replace(blank, notes=("no call was recorded with its values",))
    for recorded, count in chosen:
        call, device = recorded.call, device_for(recorded.call, request.selection)
        row = replace(blank, device=device or device_of(call), dtype=dtype_of(call), calls=count)
        try:
            with subject.running(), call.under_autocast():
                yield from _rows(subject.on(row.device), recorded, device, request, row)
        except CannotDraw as reason:
            yield replace(row, notes=(str(reason),))
        except Exception as error:
            yield failed(row, error)


def _rows(
    subject: Subject, recorded: Recorded, device: str, request: Request, row: Row
) -> Iterator[Row]:
    if absent := why_absent(recorded.call, device):
        raise CannotDraw(absent)
    described = by_name(subject.op.schema, recorded.call)
    varying = requiring_grad(described, autodiff.backward_inputs(subject.op))
    flags = {flag: name in map(name_of, varying) for name, flag in subject.op.schema.flags.items()}
    values = real_values(described, recorded.memory(device)) | flags
    if subject.kernel and not subject.takes_with_its_kernel(values):
        raise CannotDraw(f"the kernel doesn't take {show_call(described)}")
    for timed in rows_of(subject, Sample(values, Plan(0)), varying, request, row):
        yield replace(timed, arguments=show_call(described))
