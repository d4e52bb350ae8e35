"""Watches the calls of one op."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from opgen.recording.call import views_in
from opgen.recording.capture import Capture, Unstorable
from opgen.recording.private.state import is_plain, unobserved
from opgen.runtime.python.private.compiler import hidden_from_dynamo, is_traced_type
from opgen.runtime.python.private.tangents import has_dual_level, has_tangent
from opgen.runtime.python.values import by_label
from opgen.verify.conformance import autodiff
from opgen.verify.conformance.autodiff import Tensors
from opgen.verify.conformance.outcome import Inconclusive, message_of
from opgen.verify.conformance.real_call import RealCall, why_no_oracle
from opgen.verify.mismatch import Mismatch
from opgen.verify.sampling.recorded import by_name, device_of, real_values, show_call
from opgen.verify.sampling.subject import Subject, Values, all_tensors
from opgen.verify.watching.gradients import (
    Found,
    GradientListener,
    Ports,
    input_ports,
    output_ports,
)
from opgen.verify.watching.places import Place, current_place
from opgen.verify.watching.report import OpReport, count
from opgen.verify.watching.session import Session

_CALLS_BETWEEN_LOOKS = 16  # at whether the inputs have changed, which a kernel does always or never


@dataclass(frozen=True)
class _Copy:
    """Of a call's arguments, from before it ran."""

    capture: Capture
    place: Place
    ports: Ports  # of the inputs whose gradients are to be checked


class Watcher:
    def __init__(self, subject: Subject, session: Session, tally: OpReport, every: int) -> None:
        self.subject, self.op, self.session, self.tally = subject, subject.op, session, tally
        self.every, self.obstacle = every, why_no_oracle(subject.op)
        # A fixed stride would meet the same layer of a model each time.
        self._draws, self._turn = random.Random(0), 0

    @hidden_from_dynamo
    def pass_over(self, values: dict[str, Any], is_last: bool) -> None:
        tensors = list(all_tensors(values))
        is_traced = any(type(t) is not torch.Tensor and is_traced_type(type(t)) for t in tensors)
        if is_traced or any(tensor.is_meta for tensor in tensors):
            return  # no kernel runs
        why = "it is under torch.func, or has a tensor that is not plain strided memory"
        with self.session.lock:
            if is_last and not self.op.is_implicit:
                self.tally.calls += 1
                count(self.tally.unchecked, why)
            elif is_last or (torch.is_grad_enabled() and any(t.requires_grad for t in tensors)):
                count(self.tally.unchecked if is_last else self.tally.unchecked_gradients, why)

    @hidden_from_dynamo
    def observe(self, run: Callable[[], object], values: dict[str, Any]) -> object:
        copy = None
        if self._is_due():
            with self._noting(self.tally.unchecked):
                copy = self._copied(values)
        returned = run()
        if copy:
            with self._noting(self.tally.unchecked), unobserved():
                self._check(copy, values, returned)
        return returned

    def _is_due(self) -> bool:
        with self.session.lock:
            place = self.tally.calls % self.every
            if self.tally.calls and not place:
                self._turn = self._draws.randrange(self.every)
            self.tally.calls += 1
            if self.obstacle:
                count(self.tally.unchecked, self.obstacle)
            return place == self._turn and not self.obstacle

    @contextmanager
    def _noting(self, reasons: Counter[str]) -> Iterator[None]:
        """What keeps a call from being checked must not stop the program."""
        try:
            yield
        except Mismatch:
            raise
        except Inconclusive as reason:
            self._note(reasons, str(reason))
        except Unstorable as reason:
            self._note(reasons, f"it has {reason}")
        except Exception as error:
            self._note(reasons, f"checking it raised {message_of(error)}")

    def _note(self, reasons: Counter[str], reason: str) -> None:
        with self.session.lock:
            count(reasons, reason)

    def _copied(self, values: Values) -> _Copy:
        name = self.subject.public_description.name
        capture, place = Capture(name, *self.subject.public_arguments(values)), current_place()
        if self.op.runs_on_reference(device := device_of(capture.call)):
            raise Inconclusive("it runs its reference")
        if device == "cuda" and torch.cuda.is_current_stream_capturing():
            raise Inconclusive("it is being captured in a CUDA graph")
        self.session.modules.note(place)
        varying, ports = self._varying(values, place), {}
        with unobserved():
            capture.copy_memory()
            with self._noting(self.tally.unchecked_gradients):
                ports = input_ports(varying, self._mutated(values))
        capture.release()
        return _Copy(capture, place, ports)

    def _mutated(self, values: Values) -> Tensors:
        return by_label(values, (argument.name for argument in self.op.schema.mutated))

    def _varying(self, values: Values, place: Place) -> Tensors:
        """The inputs whose gradients are to be checked."""
        inputs = autodiff.floating(values, self.op.autograd.inputs)
        varying = {label: tensor for label, tensor in inputs.items() if tensor.requires_grad}
        reasons = self.tally.unchecked_gradients
        if has_dual_level() and any(map(has_tangent, inputs.values())):
            self._note(reasons, "it is a tangent of forward mode")
        if place.is_compiled and self.op.autograd.inputs:
            self._note(reasons, "it is inside a compiled graph")
        elif not varying or not torch.is_grad_enabled():
            pass
        elif waiver := self.op.testing.waived.get("grad"):
            self._note(reasons, f"`grad` is waived: {waiver}")
        elif not autodiff.backward_inputs(self.op):
            self._note(reasons, "it has no derivative")
        else:
            return varying
        return {}

    def _check(self, copy: _Copy, values: Values, returned: object) -> None:
        actual, call = self._results(values, returned), copy.capture.call
        if not all(map(is_plain, all_tensors(actual))):
            raise Inconclusive("it is being traced")
        described = by_name(self.op.schema, call)
        varying = dict.fromkeys(n for at in copy.ports.values() for p in at for n in p.labels)
        real = RealCall(self.subject, call, real_values(described, copy.capture.memory), [*varying])

        def judge() -> float:
            if self.tally.checked % _CALLS_BETWEEN_LOOKS == 0:
                real.judge_inputs(values)
            return real.judge_results(actual)

        if not self._judged(judge, copy.capture, copy.place, {}):
            if varying:
                self._note(self.tally.unchecked_gradients, "its results differ already")
            return
        outputs = autodiff.differentiable_results(self.op, actual)
        if varying:
            with self._noting(self.tally.unchecked_gradients):
                expected = autodiff.differentiable_results(self.op, real.expected)
                for label in (n for n in outputs if n in expected and expected[n].requires_grad):
                    if not outputs[label].requires_grad:
                        raise Inconclusive(f"{label} has none, though the reference's has")
                listener = GradientListener(
                    copy.ports,
                    output_ports(outputs, self._mutated(values).values()),
                    partial(self._check_gradients, real, copy.capture, copy.place),
                    partial(self._note, self.tally.unchecked_gradients),
                )
                with self.session.lock:
                    self.session.pending.add(listener)

    def _results(self, values: Values, returned: object) -> Values:
        returns = self.op.schema.returns
        if returned is None and returns and all(result.name in values for result in returns):
            return {result.name: values[result.name] for result in returns}  # the buffers of `out=`
        pairs = zip(returns, self.subject.description.unpack(returned), strict=True)
        fresh = {result.name: value for result, value in pairs if not result.is_mutated}
        return fresh | {one.name: values[one.name] for one in self.op.schema.mutated}

    def _check_gradients(
        self, real: RealCall, capture: Capture, place: Place, incoming: Tensors, found: Found
    ) -> None:
        with self._noting(self.tally.unchecked_gradients), unobserved():
            self._judged(partial(real.judge_gradients, incoming, found), capture, place, incoming)

    def _judged(
        self, judge: Callable[[], float], capture: Capture, place: Place, incoming: Tensors
    ) -> bool:
        """Count the check, which is of gradients if some came in, and say whether it passed."""
        share, difference, tally = 0.0, "", self.tally
        try:
            share = judge()
        except Mismatch as error:
            difference = str(error)  # the error would keep every temporary alive
        with self.session.lock:
            if incoming:
                tally.gradients += 1
                tally.worst_gradient = max(tally.worst_gradient, share)
            else:
                tally.checked += 1
                tally.worst = max(tally.worst, share)
                described = by_name(self.op.schema, capture.call)
                count(tally.shapes, show_call({n: v for n, v in described.items() if views_in(v)}))
        if difference:
            self.session.mismatch(difference, self.subject, place, capture, incoming)
        return not difference
