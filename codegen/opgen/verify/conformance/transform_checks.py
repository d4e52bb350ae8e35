"""Checks of an op under vmap, tracing and compilation."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import torch

from opgen.model.project import Op
from opgen.runtime.python.values import by_label, labelled, map_tensors, replaced, show, tensors_in
from opgen.verify.conformance.autodiff import backward_inputs, floating, leaves_of, with_gradients
from opgen.verify.conformance.batch_checks import check_each_index
from opgen.verify.conformance.compare import assert_agrees
from opgen.verify.conformance.layouts import in_each_layout, with_gaps
from opgen.verify.conformance.neighbours import other_values
from opgen.verify.conformance.outcome import NotApplicable
from opgen.verify.conformance.rounding import Rounding
from opgen.verify.conformance.search import check_each, check_plain, may_lack
from opgen.verify.mismatch import Mismatch
from opgen.verify.private.compiler import fake_mode, random_as_in_eager
from opgen.verify.sampling.samples import Samples
from opgen.verify.sampling.subject import Subject, Values, all_tensors, changed, copied, is_floating
from opgen.verify.sampling.trial import Trial


def _need_tracing(op: Op) -> None:
    if not op.can_be_traced and not op.is_existing:
        raise NotApplicable("tracing needs a rule for each result, or a Meta kernel")


def _need_compiling(op: Op) -> None:
    _need_tracing(op)
    if "pt2_compliant_tag" not in op.tags and not op.has_own_autograd:
        raise NotApplicable("torch can't compile this op: `opgen check` says why")


def opcheck(subject: Subject, samples: Samples) -> str | None:
    op = subject.op
    if op.is_existing:
        raise NotApplicable
    _need_compiling(op)
    left_out = []

    def check(values: Values) -> None:
        tests = ["test_schema", "test_autograd_registration", "test_faketensor"]
        if not op.is_random:
            tests.append("test_aot_dispatch_dynamic")
        tensors = (*all_tensors(values), *all_tensors(subject.run(values)))
        has_float8 = any(is_floating(tensor) and tensor.itemsize == 1 for tensor in tensors)
        # opcheck calls the op on leaves, and autograd refuses a write to one that requires grad.
        names = [] if op.is_implicit or op.schema.mutated else backward_inputs(op)
        values = replaced(values, leaves_of(floating(values, names)))
        args, kwargs = subject.description.split(subject.with_flags(values))
        overload = subject.description.overload
        for test in tests:
            try:
                torch.library.opcheck(overload, tuple(args), kwargs, test_utils=test)
            except Exception as error:
                if not has_float8 or "Float8" not in str(error):
                    raise
                left_out.append(test)

    check_plain(samples, check)
    return f"torch can't run opcheck's {' or '.join(left_out)} on float8" if left_out else None


def fake(subject: Subject, samples: Samples) -> None:
    _need_tracing(subject.op)
    if subject.op.is_existing:  # code that Dynamo won't trace may crash on a tensor with no data
        torch.compiler.reset()
        graph = torch.compile(subject.wrapper, fullgraph=True, backend="eager")
        check_plain(samples, lambda values: _run_if_able(subject, values, graph))
    mode = fake_mode()

    def check(values: Values) -> None:
        subject.log.stage(Trial(values, is_traced=True))
        real = _run_if_able(subject, values, None)
        stand_ins = changed(values, mode.from_tensor)
        with may_lack(subject), mode:
            traced = subject.run_in_place(
                stand_ins, subject.wrapper if subject.op.is_existing else None
            )
        for name, value in traced.items():
            _compare_layouts(name, value, real[name])

    check_each(samples, chain(samples.small, samples.at_edges((1, 33))), check)
    check_each(samples, samples.small[:1], lambda v: in_each_layout(subject, v, check, filler=0))


def _run_if_able(subject: Subject, values: Values, function: Callable[..., Any] | None) -> Values:
    with may_lack(subject):
        return subject.run(values, function)


def _compare_layouts(name: str, traced: object, real: object) -> None:
    if len(tensors_in(traced)) != len(tensors_in(real)):
        raise Mismatch(f"{name} is {show(real)}, but tracing expects {show(traced)}")
    for (label, a), b in zip(labelled(name, traced), tensors_in(real), strict=True):
        sizes = zip(a.shape, b.shape, strict=False)
        is_same = (a.dtype, a.dim(), a.device) == (b.dtype, b.dim(), b.device)
        if not is_same or any(isinstance(x, int) and x != y for x, y in sizes):
            raise Mismatch(f"{label} is {show(b)}, but tracing expects {show(a)}")
        strides = zip(a.stride(), b.stride(), b.shape, strict=True)
        if b.numel() and any(isinstance(x, int) and x != y and n > 1 for x, y, n in strides):
            raise Mismatch(f"{label} has strides {b.stride()}; tracing expects {a.stride()}")


def vmap(subject: Subject, samples: Samples) -> None:
    op = subject.op
    if (
        op.is_always_dynamic
        or op.rules.has_count
        or op.draws_numbers
        or not op.schema.tensor_arguments
    ):
        raise NotApplicable
    mutated = [argument.name for argument in op.schema.mutated]

    def check(first: Values) -> None:
        if op.has_data_dependent_shape and subject.is_dynamic_for(first):
            raise NotApplicable
        second = other_values(op, first)
        names = [a.name for a in op.schema.tensor_arguments if tensors_in(first[a.name])]
        subsets = [names, *([n for n in names if n == one or n in mutated] for one in names)]
        # Any mix of the tensors that share a dim may fold.
        subsets += [[n for n in names if n in fold.inputs] for fold in op.batching.folds]
        for subset in dict.fromkeys(map(tuple, filter(None, subsets))):
            _compare_with_loop(subject, first, {name: second[name] for name in subset})

    # Only a kernel that takes the whole batch at once can go wrong at another size.
    is_folded = op.batching.folds or op.batching.core_ranks
    check_each(samples, samples.brief() if is_folded else samples.small[:4], check)
    if op.batching.core_ranks and not op.is_implicit:
        with suppress(NotApplicable):
            each_index = partial(check_each_index, subject, op.batching.core_ranks)
            check_each(samples, samples.small, each_index)


def _compare_with_loop(subject: Subject, first: Values, second: Values) -> None:
    def tensors_of(results: Values) -> Values:
        return by_label(results, results)

    def one_sample(batched: Values) -> Values:
        return tensors_of(subject.run_as_given(changed(first, copied) | batched))

    def stack(a: Any, b: Any) -> Any:
        if isinstance(a, list):
            return [None if x is None else stack(x, y) for x, y in zip(a, b, strict=True)]
        return torch.stack([a, b], dim)

    # With the batch last, no sample is contiguous, which a condition may forbid.
    dim = -1 if subject.accepts(changed(first, with_gaps)) else 0
    looped = [
        Rounding(subject, lambda values: tensors_of(subject.run(values)), one)
        for one in (first, first | second)
    ]
    if not looped[0].expected:
        raise NotApplicable
    batched = {name: stack(first[name], value) for name, value in second.items()}
    dims = {name: map_tensors(lambda _: dim, value) for name, value in batched.items()}
    trial = Trial(first | batched, batched=dict.fromkeys(by_label(batched, batched), dim))
    subject.log.stage(trial)
    with may_lack(subject):
        actual = torch.vmap(one_sample, in_dims=(dims,))(batched)
    for index, rounding in enumerate(looped):
        subject.log.stage(replace(trial, sample=index))
        sample = {label: tensor[index] for label, tensor in actual.items()}
        assert_agrees(sample, rounding, f"under vmap of {', '.join(second)}, against a loop")


def compiled(subject: Subject, samples: Samples) -> str | None:
    _need_compiling(subject.op)
    torch.compiler.reset()
    has_compiler = shutil.which(os.environ.get("CXX", "g++")) is not None  # as Inductor looks
    # Inductor would spend its time on torch's own ops inside a composite.
    backend = "inductor" if has_compiler and not subject.op.is_implicit else "aot_eager"
    function = torch.compile(subject.wrapper, fullgraph=True, dynamic=True, backend=backend)

    def check(values: Values) -> None:
        subject.log.stage(Trial(values, has_gradients=True, backend=backend))
        eager = Rounding(subject, partial(with_gradients, subject), values)
        with may_lack(subject), random_as_in_eager():
            actual = with_gradients(subject, values, function)
        assert_agrees(actual, eager, "compiled, against eager")

    check_plain(samples, check)
    return None if has_compiler else "`compile` used aot_eager, since Inductor needs a C++ compiler"
