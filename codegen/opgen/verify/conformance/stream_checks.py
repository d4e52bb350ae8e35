"""Checks that a CUDA kernel runs on the current stream, and can be replayed from a graph."""

from __future__ import annotations

from functools import partial

import torch

from opgen.runtime.python.values import by_label, replaced
from opgen.verify.conformance.compare import assert_agrees
from opgen.verify.conformance.neighbours import other_values
from opgen.verify.conformance.outcome import Failure, Lacks, message_of
from opgen.verify.conformance.rounding import Rounding
from opgen.verify.conformance.search import check_each, check_plain
from opgen.verify.private.streams import keep_busy
from opgen.verify.sampling.samples import Samples
from opgen.verify.sampling.subject import Subject, Values, changed, copied

_CYCLES = 100_000_000  # some 50 ms, which is far longer than a call takes to launch


def stream(subject: Subject, samples: Samples) -> None:
    op = subject.op
    check_each(samples, samples.small[:4], partial(_on_a_side_stream, subject))
    if op.has_data_dependent_shape or op.draws_numbers or "cudagraph_unsafe" in op.tags:
        return
    try:  # once, since a capture that fails may leave CUDA unusable
        check_plain(samples, partial(_from_a_graph, subject))
    except Failure as failure:
        failure.error.add_note("if the op can't be captured, add `tags: [cudagraph_unsafe]`")
        raise


def _stale(subject: Subject, values: Values) -> Values:
    """Valid inputs that give other results. Those on the host are read at once, so they stay."""
    other = changed(other_values(subject.op, values), copied)
    fresh = changed(values, copied)
    on_host = {n: t for n, t in by_label(fresh, fresh).items() if t.is_cpu}
    return replaced(other, on_host)


def _refill(buffers: Values, values: Values) -> None:
    sources = by_label(values, values)
    for label, buffer in by_label(buffers, buffers).items():
        if not buffer.is_cpu:
            buffer.copy_(sources[label])


def _on_a_side_stream(subject: Subject, values: Values) -> None:
    """The inputs arrive late on the side stream, so a launch on any other finds stale ones."""
    subject.log.stage(None)
    eager, buffers = Rounding(subject, subject.run, values), _stale(subject, values)
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        torch.cuda.synchronize()
        # This fills the stream's cache, or malloc would wait.
        subject.run_as_given(_stale(subject, values))
        torch.cuda.synchronize()
        buffers = subject.reseeded(buffers)
        keep_busy(_CYCLES)
        _refill(buffers, values)
        actual = subject.run_as_given(buffers)
    torch.cuda.synchronize()
    context = "it doesn't launch on the current stream: on a side stream, against the default one"
    assert_agrees(actual, eager, context)


def _from_a_graph(subject: Subject, values: Values) -> None:
    subject.log.stage(None)
    eager, buffers = Rounding(subject, subject.run, values), _stale(subject, values)
    graph = torch.cuda.CUDAGraph()
    try:
        # A capture that fails would leave its own stream current.
        with torch.cuda.stream(torch.cuda.current_stream()), torch.cuda.graph(graph):
            actual = subject.run_as_given(buffers)
    except RuntimeError as error:
        if subject.op.is_existing:  # CUDA refuses a capture with the class of a device's faults
            raise Lacks(message_of(error)) from None
        raise
    _refill(buffers, values)
    graph.replay()
    torch.cuda.synchronize()
    assert_agrees(actual, eager, "replayed from a CUDA graph on new inputs, against an eager call")
