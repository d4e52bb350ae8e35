"""The check `calls`: the op must accept each recorded call, and give the recorded results."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress

import torch
from torch import Tensor

from opgen.recording.call import as_memory, rebuilt
from opgen.recording.capture import default_generator
from opgen.recording.reader import Recorded
from opgen.runtime.python.values import by_label, replaced, show
from opgen.verify.conformance import autodiff
from opgen.verify.conformance.compare import assert_agrees, differing_bits
from opgen.verify.conformance.outcome import Inconclusive, Outcome, Status, message_of
from opgen.verify.conformance.real_call import (
    RealCall,
    check_unwritten,
    read_only_labels,
    why_no_oracle,
)
from opgen.verify.conformance.real_rounding import AroundOldResults
from opgen.verify.mismatch import Mismatch
from opgen.verify.sampling.devices import seeded
from opgen.verify.sampling.recorded import (
    by_name,
    device_for,
    device_of,
    of_dtypes,
    old_results,
    real_values,
    requiring_grad,
    show_call,
    views_by_label,
    why_absent,
    written_labels,
)
from opgen.verify.sampling.selection import Selection
from opgen.verify.sampling.subject import Subject, Values, copied, wide

_TRIES, _FEW_TRIES = 200, 4  # of a random op, and of another
_ENOUGH_ELEMENTS = 32  # for a mean
_OLD = "against the recorded results"
_OTHER_DRAWS = "gave other random results, so only their shapes and mean sizes were compared"
_ANOTHER_KERNEL = "don't fit this kernel, and ran another"
_ERRATIC = (
    "the op itself gives other results each time. If it is random, tag it nondeterministic_seeded."
    " If a result is only partly written, list it in `test.unchecked`"
)


def replay(subject: Subject, selection: Selection, calls: Sequence[Recorded]) -> Outcome:
    none = "no call was recorded" + (" in such a dtype" if calls else "")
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
    return Outcome(Status.NOT_APPLICABLE, notes=remarks or (none,))


class _Replay:
    def __init__(self, subject: Subject, recorded: Recorded, described: Values, device: str):
        self.subject, self.recorded, self.device = subject, recorded, device
        self.op, self.call, self.described = subject.op, recorded.call, described

    def run(self) -> str:
        """Raise if the call fails. The result is a note on what was not seen."""
        if not self.recorded.has_values:
            return self._against_rules()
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

    def _against_rules(self) -> str:
        description = self.subject.description
        if self.subject.asks_device or not description.check:
            return "were stored without values, and were not checked"
        description.check(*description.in_order(self._values(self.call.empty_memory())))
        return "were stored without values, so only the rules were checked"

    def _as_watched(self, memory: list[Tensor]) -> str:
        if why := why_no_oracle(self.op):
            raise Inconclusive(f"`watch` saved it to be compared with the reference, but {why}")
        values = self._values(memory)
        varying = requiring_grad(self.described, autodiff.backward_inputs(self.op))
        real = RealCall(self.subject, self.call, self._values(memory), varying)
        leaves = autodiff.leaves_of({n: by_label(values, values)[n] for n in varying})
        results = self._run(self.subject.with_mutated_copied(replaced(values, leaves)))
        real.judge_inputs(values)
        real.judge_results(results)
        if incoming := {n: rebuilt(view, memory) for n, view in self.call.incoming.items()}:
            outputs = autodiff.differentiable_results(self.op, results)
            found = autodiff.gradients(outputs, incoming, leaves)
            real.judge_gradients(incoming, {(label,): one for label, one in found.items()})
        return ""

    def _against_results(self, memory: list[Tensor]) -> str:
        given, values = self._values(memory), self._values(memory)
        actual, expected = self._run(given), self._old_results(memory)
        by_old = written_labels(self.recorded, self.described, memory)
        if labels := [one for one in read_only_labels(self.op, self.described) if one in by_old]:
            raise Mismatch(f"the recorded call changed {labels[0]}, which is not a `Tensor!`")
        check_unwritten(self.op, self.described, values, given)
        self._check_autograd(memory)
        try:
            self._compare(values, actual, expected)
        except Mismatch as mismatch:
            draws = self._draws(memory, actual)
            if draws is None:
                raise
            if not self.op.is_random:
                raise Mismatch(f"{mismatch}; {_ERRATIC}") from None
            self._compare_roughly(actual, expected, draws)
            return _OTHER_DRAWS
        return ""

    def _draws(self, memory: list[Tensor], results: Values) -> dict[str, Tensor] | None:
        """The mean size of each result in many tries, or None if they all give these results."""
        first, varies = self.subject.compared(results), False
        sizes: dict[str, list[Tensor]] = {label: [] for label in first}
        for seed in range(1, _TRIES if self.op.is_random else _FEW_TRIES):
            values = self._values(memory)
            with self._as_recorded():
                given = self.subject.reseeded(values, seed) if self.op.is_random else values
                again = self.subject.compared(self.subject.run_as_given(given))
            varies = varies or any(_differ(one, again.get(label)) for label, one in first.items())
            for label in sizes.keys() & again.keys():
                sizes[label].append(_mean_size(again[label]))
        return {label: torch.stack(one) for label, one in sizes.items() if one} if varies else None

    @property
    def _returned(self) -> Values:
        """The described results. A `saved` one may be new, or may have been returned before."""
        result, returns = self.call.result, self.op.schema.returns
        has_all = self.call.is_of_op or (isinstance(result, list) and len(result) == len(returns))
        found = old_results(returns if has_all else self.op.visible_returns, result)
        return {
            one.name: found[one.name] for one in returns if one.name in found and not one.is_mutated
        }

    def _old_results(self, memory: list[Tensor]) -> Values:
        written = {one.name: self.described[one.name] for one in self.op.schema.mutated}
        return real_values(self._returned | written, self.recorded.afterwards(memory))

    def _check_autograd(self, memory: list[Tensor]) -> None:
        """The op must take tensors that require grad, and have a backward if the old call had."""
        views, values = views_by_label(self.described), self._values(memory)
        tensors = by_label(values, values)
        leaves = autodiff.leaves_of(
            {n: tensors[n] for n in requiring_grad(self.described, self.described)}
        )
        if not leaves or not self.call.is_grad_enabled:
            return
        given = {n: leaf if views[n].is_leaf else copied(leaf) for n, leaf in leaves.items()}
        results = self._run(replaced(values, given))
        outputs = by_label(results, results)
        had_history = requiring_grad(
            self._returned, self._returned.keys() - self.op.testing.unchecked
        )
        outputs = {label: outputs[label] for label in had_history if label in outputs}
        if lost := [label for label, one in outputs.items() if not one.requires_grad]:
            raise Mismatch(f"{lost[0]} had a gradient in the recorded call, and now has none")
        with suppress(RuntimeError) if self.op.is_existing else nullcontext():  # as it always did
            autodiff.given_gradients(outputs, autodiff.weights_like(outputs), leaves)

    def _compare(self, values: Values, actual: Values, expected: Values) -> None:
        """If the reference vouches for the old results, it also says how far they may be off."""
        if not why_no_oracle(self.op):
            with suppress(Inconclusive, Mismatch):
                real = RealCall(self.subject, self.call, values)
                real.judge_results(expected)
                real.judge_results(actual)
                return
        assert_agrees(
            actual, AroundOldResults(self.subject, self._run, values, expected=expected), _OLD
        )

    def _compare_roughly(self, actual: Values, expected: Values, draws: dict[str, Tensor]) -> None:
        ours = self.subject.compared(actual)
        for label, old in self.subject.compared(expected).items():
            new, is_sized = ours.get(label), not self.op.has_data_dependent_shape
            if new is None or new.dtype != old.dtype or (is_sized and new.shape != old.shape):
                raise Mismatch(f"{_OLD}, {label} is {show(new)}, not {show(old)}")
            size, (spread, mean) = _mean_size(old), torch.std_mean(draws[label])
            if old.numel() >= _ENOUGH_ELEMENTS and (size - mean).abs() > 10 * spread + mean / 100:
                sizes = f"is {mean:.4g} over {_TRIES} seeds, not about {size:.4g}"
                raise Mismatch(f"{_OLD}, the mean size of {label} {sizes}")


def _mean_size(tensor: Tensor) -> Tensor:
    return wide(tensor).abs().nan_to_num(0, 0).mean()


def _differ(a: Tensor, b: Tensor | None) -> bool:
    return b is None or a.shape != b.shape or bool(differing_bits(a, b).any())
