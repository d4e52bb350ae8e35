"""The check `calls`: the op must accept each recorded call, and give the recorded results."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from opgen.recording.call import Call, as_memory, rebuilt
from opgen.recording.capture import default_generator
from opgen.recording.reader import Recorded
from opgen.runtime.python.values import by_label, name_of, replaced, show
from opgen.verify.conformance import autodiff
from opgen.verify.conformance.compare import assert_agrees, differing_bits
from opgen.verify.conformance.outcome import Inconclusive, Outcome, Status, message_of
from opgen.verify.conformance.real_call import RealCall, why_no_oracle
from opgen.verify.conformance.rounding import Evidence, Rounding
from opgen.verify.mismatch import Mismatch
from opgen.verify.sampling.devices import seeded
from opgen.verify.sampling.recorded import (
    by_name,
    device_for,
    device_of,
    of_dtypes,
    real_values,
    requiring_grad,
    show_call,
    views_by_label,
    why_absent,
    written_labels,
)
from opgen.verify.sampling.selection import Selection
from opgen.verify.sampling.subject import Subject, Values, is_floating, wide

_TRIES = 24  # so that a call with two equally likely results shows both
_OLD = "against the recorded results"
_OTHER_DRAWS = "drew other random numbers than were recorded, so their values were not compared"
_ANOTHER_KERNEL = "don't fit this kernel, and ran another"
_ERRATIC = (
    "the op itself gives other results each time. If it is random, tag it nondeterministic_seeded."
    " If a result is only partly written, list it in `test.unchecked`"
)


def replay(subject: Subject, selection: Selection, calls: Sequence[Recorded]) -> Outcome:
    calls = of_dtypes(calls, selection)
    notes: Counter[str] = Counter()
    failures, passes, obstacle = [], 0, ""
    for recorded in sorted(calls, key=lambda one: one.call.size):  # so the smallest is reported
        device = device_for(recorded.call, selection)
        if recorded.has_values and (absent := why_absent(recorded.call, device)):
            notes[f"were skipped: {(obstacle := absent)}"] += 1
            continue
        arguments = f"recorded at {recorded}"
        arguments += f", from {recorded.call.place}" if recorded.call.place else ""
        try:
            described = by_name(subject.op.schema, recorded.call)
            arguments = f"{show_call(described)}; {arguments}"
            subject.log.on_sample(arguments)
            with subject.running(), warnings.catch_warnings(action="ignore"):
                note = _Replay(subject, recorded, described, device).run()
        except Inconclusive as reason:
            failures.append((f"the call can't be judged: {reason}", arguments))
        except Exception as error:
            failures.append((message_of(error), arguments))
        else:
            passes += recorded.has_values and note != _ANOTHER_KERNEL
            notes.update(filter(None, [note]))
    if failures:
        message, arguments = failures[0]
        count = f"{len(failures)} of {len(calls)} recorded calls fail. In the smallest"
        return Outcome(Status.FAILED, f"{count}: {message}", (), (*selection.flags,), arguments)
    remarks = tuple(f"{count} of {len(calls)} calls {note}" for note, count in notes.items())
    if passes:
        return Outcome(Status.PASSED, notes=remarks)
    if obstacle:
        return Outcome(Status.SKIPPED, obstacle)
    return Outcome(Status.NOT_APPLICABLE, notes=remarks or ("no call was recorded",))


def check_rules(subject: Subject, call: Call, described: Values) -> None:
    """Raise if the arguments break the op's rules. No kernel runs."""
    memory = [torch.empty(block.size, dtype=torch.uint8, device="meta") for block in call.blocks]
    if not subject.asks_device and subject.description.check:
        values = real_values(described, memory) | dict.fromkeys(subject.op.schema.flags.values())
        subject.description.check(*subject.description.in_order(values))


class _Replay:
    def __init__(self, subject: Subject, recorded: Recorded, described: Values, device: str):
        self.subject, self.recorded, self.device = subject, recorded, device
        self.op, self.call, self.described = subject.op, recorded.call, described

    def run(self) -> str:
        """Raise if the call fails. The result is a note on what was not seen."""
        if not self.recorded.has_values:
            check_rules(self.subject, self.call, self.described)
            return "were stored without values, so only the rules were checked"
        memory = self.recorded.memory(self.device)
        note = self._against_results(memory) if self.call.has_result else self._as_watched(memory)
        here = self.subject.on(self.device or device_of(self.call))
        is_own = not here.kernel or here.takes_with_its_kernel(self._values(memory))
        return note if is_own else _ANOTHER_KERNEL

    def _values(self, memory: list[Tensor]) -> Values:
        """In memory of their own, which they share among themselves as the recorded ones did."""
        values = real_values(self.described, [block.clone() for block in memory])
        return values | dict.fromkeys(self.op.schema.flags.values(), False)

    @contextmanager
    def _as_recorded(self) -> Iterator[None]:
        with (
            seeded(torch.device(self.device or device_of(self.call)), 0),
            self.call.under_autocast(),
        ):
            for device, state in self.call.random.items():
                if not why_absent(self.call, device) and (generator := default_generator(device)):
                    generator.set_state(as_memory(state))
            yield

    def _run(self, values: Values) -> Values:
        with self._as_recorded():
            return self.subject.run_as_given(values)

    def _as_watched(self, memory: list[Tensor]) -> str:
        if why := why_no_oracle(self.op):
            raise Inconclusive(f"`watch` saved it to be compared with the reference, but {why}")
        values, inputs = self._values(memory), autodiff.backward_inputs(self.op)
        varying = [label for label in requiring_grad(self.described) if name_of(label) in inputs]
        real = RealCall(self.subject, self.call, self._values(memory), varying)
        leaves = autodiff.leaves_of({n: by_label(values, values)[n] for n in varying})
        results = self._run(self.subject.with_mutated_copied(replaced(values, leaves)))
        real.judge_results(results)
        if incoming := {n: rebuilt(view, memory) for n, view in self.call.incoming.items()}:
            outputs = autodiff.differentiable_results(self.op, results)
            found = autodiff.gradients(outputs, incoming, leaves)
            real.judge_gradients(incoming, {(label,): one for label, one in found.items()})
        return ""

    def _against_results(self, memory: list[Tensor]) -> str:
        given, values = self._values(memory), self._values(memory)
        actual, expected = self._run(given), self._old_results(memory)
        self._check_writes(memory, values, given)
        try:
            self._compare(values, actual, expected)
        except Mismatch as mismatch:
            if not self._varies(memory, actual):
                raise
            if not self.op.is_random:
                raise Mismatch(f"{mismatch}; {_ERRATIC}") from None
            self._compare_layouts(actual, expected)
            return _OTHER_DRAWS
        return ""

    def _varies(self, memory: list[Tensor], results: Values) -> bool:
        """Whether this call gives others on another try. A random op's calls needn't all do so."""
        first = self.subject.compared(results)
        for seed in range(1, _TRIES):
            values = self._values(memory)
            with self._as_recorded():
                given = self.subject.reseeded(values, seed) if self.op.is_random else values
                again = self.subject.compared(self.subject.run_as_given(given))
            if any(_differ(one, again.get(label)) for label, one in first.items()):
                return True
        return False

    def _old_results(self, memory: list[Tensor]) -> Values:
        after, returns = self.recorded.afterwards(memory), self.op.schema.returns
        result = rebuilt(self.call.result, after)
        items = result if isinstance(result, list) else [] if result is None else [result]
        # A `saved` result may be new, or may have been returned before.
        if len(items) != len(returns) and not self.call.is_of_op:
            returns = self.op.visible_returns
        items = [result] if len(returns) == 1 else items
        if len(items) != len(returns):
            raise Mismatch(f"it returned {show(result)}, and the op has {len(returns)} returns")
        fresh = {r.name: item for r, item in zip(returns, items, strict=True) if not r.is_mutated}
        written = {one.name: self.described[one.name] for one in self.op.schema.mutated}
        return fresh | real_values(written, after)

    def _check_writes(self, memory: list[Tensor], before: Values, after: Values) -> None:
        """Of the arguments that are read-only, and share no memory with one that isn't."""
        mutated = {one.name: self.described[one.name] for one in self.op.schema.mutated}
        blocks = {view.block for view in views_by_label(mutated).values()}
        views = views_by_label(self.described)
        by_old = written_labels(self.recorded, self.described, memory)
        old, new = by_label(before, before), by_label(after, after)
        for label in (label for label, view in views.items() if view.block not in blocks):
            if label in by_old or _differ(old[label], new[label]):
                who = "the recorded call" if label in by_old else "the kernel"
                raise Mismatch(f"{who} changed {label}, which is not a `Tensor!`")

    def _compare(self, values: Values, actual: Values, expected: Values) -> None:
        """If the reference vouches for the old results, it also says how far they may be off."""
        if not why_no_oracle(self.op):
            with suppress(Inconclusive, Mismatch):
                real = RealCall(self.subject, self.call, values)
                real.judge_results(expected)
                real.judge_results(actual)
                return
        assert_agrees(actual, _Around(self.subject, self._run, values, expected=expected), _OLD)

    def _compare_layouts(self, actual: Values, expected: Values) -> None:
        ours = self.subject.compared(actual)
        for label, old in self.subject.compared(expected).items():
            new, is_sized = ours.get(label), not self.op.has_data_dependent_shape
            if new is None or new.dtype != old.dtype or (is_sized and new.shape != old.shape):
                raise Mismatch(f"{_OLD}, {label} is {show(new)}, not {show(old)}")


def _differ(a: Tensor, b: Tensor | None) -> bool:
    return b is None or a.shape != b.shape or bool(differing_bits(a, b).any())


class _Around(Rounding):
    """The op itself shows how it magnifies an error, but can't vouch for its own results."""

    @cached_property
    def evidence(self) -> Evidence:
        own = super().evidence
        unmoved = own.again or {}  # the op's own results, where `exact` may be the old ones
        exact, old = by_label(unmoved, unmoved), by_label(self.expected, self.expected)

        def moved(results: Values) -> Values:
            found = by_label(results, results)
            shifts = {
                label: wide(one) + (wide(found[label]) - wide(exact[label])).nan_to_num(0, 0, 0)
                for label, one in old.items()
                if is_floating(one) and label in found and label in exact
                if found[label].shape == exact[label].shape == one.shape
            }
            return replaced(self.expected, shifts)

        nudged = [(moved(up), moved(down)) for up, down in own.nudged]
        return replace(own, exact=self.expected, nudged=nudged, again=None)
