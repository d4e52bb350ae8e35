"""Times one op, forward and backward, beside its rivals."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch

from opgen.lowering.formulas import gradients_of
from opgen.runtime.python.values import by_label, name_of, replaced, show
from opgen.verify.bench.arguments import given_to
from opgen.verify.bench.memory import peak_bytes
from opgen.verify.bench.sizes import Sweep
from opgen.verify.bench.timing import Call, seconds
from opgen.verify.conformance import autodiff
from opgen.verify.conformance.own_derivatives import own_derivatives
from opgen.verify.private.compiler import let_compiled_backward_run_again
from opgen.verify.sampling.drawing import CannotDraw
from opgen.verify.sampling.evaluation import evaluate
from opgen.verify.sampling.sample import Sample
from opgen.verify.sampling.sampler import listed_dtypes
from opgen.verify.sampling.samples import Samples
from opgen.verify.sampling.selection import Selection, label_of
from opgen.verify.sampling.subject import Subject, Values, all_tensors, first_line

_SECONDS_FOR_A_ROW = 0.4


@dataclass(frozen=True)
class Request:
    selection: Selection
    sizes: Mapping[str, Sequence[int]]
    arguments: Mapping[str, str]  # as they were typed
    compiles: bool
    is_cold: bool


@dataclass(frozen=True)
class Row:
    """`seconds` and `peak_bytes` are by rival: op, reference, compiled and copy."""

    op: str
    device: str = ""
    dtype: str = ""
    direction: str = ""
    sizes: dict[str, int] = field(default_factory=dict)  # those that were asked for
    arguments: str = ""
    seconds: dict[str, float] = field(default_factory=dict)
    peak_bytes: dict[str, int] = field(default_factory=dict)
    bytes_moved: int = 0
    flops: float | None = None
    kernel: str = ""
    notes: tuple[str, ...] = ()  # why the op, or a rival, was not timed
    has_failed: bool = False
    calls: int = 0  # with --calls, how many recorded ones it stands for

    @property
    def label(self) -> str:
        return label_of(self.op, self.kernel)


@dataclass(frozen=True)
class _Work:
    call: Call
    bytes_moved: int  # each tensor that goes in or comes out, once


def _size(*groups: Values) -> int:
    return sum(tensor.nbytes for group in groups for tensor in all_tensors(group))


def _forward(subject: Subject, values: Values, function: Callable[..., Any]) -> _Work:
    args, kwargs = subject.public_arguments(values)
    mutated = {argument.name: values[argument.name] for argument in subject.op.schema.mutated}
    results = subject.run_in_place(values, function)
    call: Call = partial(function, *args, **kwargs)
    if subject.kernel and subject.op.schema.flags and function is subject.wrapper:
        call = partial(subject.description.call, values)  # with the `needs_grad` that it takes
    return _Work(call, _size(values, results, mutated))


def _backward(
    varying: list[str], subject: Subject, values: Values, function: Callable[..., Any]
) -> _Work:
    leaves = autodiff.leaves_of({label: by_label(values, values)[label] for label in varying})
    outputs = autodiff.differentiable_results(
        subject.op, subject.run(replaced(values, leaves), function)
    )
    outputs = {name: tensor for name, tensor in outputs.items() if tensor.requires_grad}
    if not outputs:
        raise CannotDraw("it has no gradient")
    weights = autodiff.weights_like(outputs)
    call = partial(
        torch.autograd.grad,
        *(list(group.values()) for group in (outputs, leaves, weights)),
        retain_graph=True,
        allow_unused=True,
    )
    call()
    return _Work(call, _size(weights, leaves, _needed(subject, values, outputs)))


def _needed(subject: Subject, values: Values, outputs: Values) -> Values:
    """The tensors that the formulas read. What an `existing` function reads is a guess."""
    if subject.op.is_existing:
        return values
    names = {name for gradient in gradients_of(subject.op) for name in gradient.reads.tensors}
    return {n: value for n, value in (values | outputs).items() if name_of(n) in names}


def _copy(size: int, device: str) -> Call:
    source, target = torch.ones(2, max(size // 2, 1), dtype=torch.uint8, device=device)
    return partial(target.copy_, source)


def _measured(
    subject: Subject,
    row: Row,
    prepare: Callable[[Subject, Values, Callable[..., Any]], _Work],
    sample: Sample,
    rivals: dict[str, Callable[[], Any]],
    is_cold: bool,
) -> Row:
    work = prepare(subject, sample.values, subject.wrapper)
    calls, notes = {"op": work.call}, list(row.notes)
    for name, get_function in rivals.items():
        try:
            calls[name] = prepare(subject, sample.values, get_function()).call
        except Exception as error:
            notes.append(f"no time for `{name}`: {first_line(error)}")
    peaks = {name: peak_bytes(call, row.device) for name, call in calls.items()}
    calls["copy"] = _copy(work.bytes_moved, row.device)
    times = dict(
        zip(calls, seconds([*calls.values()], _SECONDS_FOR_A_ROW, row.device, is_cold), strict=True)
    )
    return replace(
        row, seconds=times, peak_bytes=peaks, bytes_moved=work.bytes_moved, notes=tuple(notes)
    )


def _rows(sweep: Sweep, request: Request, row: Row) -> Iterator[Row]:
    subject, lack, is_broken = own_derivatives(sweep.samples)
    if is_broken:
        raise RuntimeError(lack)
    sample = sweep.sample_at(row.sizes)
    varying = list(autodiff.floating(sample.values, autodiff.backward_inputs(subject.op)))
    yield from rows_of(
        subject, sample, varying, request, replace(row, notes=(lack,) if lack else ())
    )


def rows_of(
    subject: Subject, sample: Sample, varying: list[str], request: Request, row: Row
) -> Iterator[Row]:
    """The forward pass, and the backward pass if any inputs vary. The first has the row's notes."""
    sample.announce(subject.log)
    if subject.kernel:  # so that no other is timed under its name
        with subject.running(is_strict=True):
            subject.run(sample.values)
    rivals: dict[str, Callable[[], Any]] = {}
    if subject.op.reference:
        rivals["reference"] = subject.imported_reference
        if request.compiles:
            torch.compiler.reset()
            rivals["compiled"] = lambda: torch.compile(subject.imported_reference(), dynamic=False)
    row = replace(row, arguments=str(sample))
    is_reference = subject.op.runs_on_reference(row.device)
    notes = (f"on {row.device}, the op runs its reference",) if is_reference else ()
    flops, names = subject.op.flops, subject.with_dims(sample.values)
    count = evaluate(flops, subject.op, subject.description, names) if flops else None
    forward = replace(row, direction="forward", notes=(*notes, *row.notes), flops=count)
    yield _measured(subject, forward, _forward, sample, rivals, request.is_cold)
    if varying:
        backward, prepare = (
            replace(row, direction="backward", notes=()),
            partial(_backward, varying),
        )
        yield _measured(subject, backward, prepare, sample, rivals, request.is_cold)


def failed(row: Row, error: Exception) -> Row:
    text = f"{type(error).__name__}: {first_line(error)}"
    return replace(row, notes=(text,), has_failed=not autodiff.is_unclaimed(error))


def blank_row(subject: Subject) -> Row:
    """Also prepares the process for timing."""
    warnings.simplefilter("ignore")
    let_compiled_backward_run_again()
    return Row(subject.op.schema.full_name, kernel=subject.kernel)


def measure(request: Request, subject: Subject) -> Iterator[Row]:
    blank = blank_row(subject)
    devices, obstacle = request.selection.devices_of(subject)
    seed, given = request.selection.seed, given_to(subject.op, request.arguments)
    # The op first runs on small inputs, which a length or a count that was given may not fit.
    words = {name: value for name, value in given.items() if isinstance(value, str)}
    rounds = [
        Samples(one, one.device, dtype, seed, given=words)
        for one in map(subject.on, devices)
        for dtype in request.selection.dtypes_of(one.op, listed_dtypes(one.op))
    ]
    if not rounds:
        yield replace(blank, notes=(obstacle or "it has no such device or dtype",))
    for sweep in (Sweep(samples, request.sizes, given) for samples in rounds):
        for point in sweep.points:
            row = replace(
                blank,
                device=sweep.samples.device.type,
                dtype=show(sweep.samples.dtype),
                sizes=point,
            )
            try:
                with sweep.samples.subject.running():
                    yield from _rows(sweep, request, row)
            except CannotDraw as reason:
                set_to = ", ".join(f"{name}={request.arguments[name]}" for name in given)
                why = f"no call with {set_to} keeps the rules, and has finite results"
                yield replace(row, notes=(why if given else str(reason),))
            except Exception as error:
                yield failed(row, error)
