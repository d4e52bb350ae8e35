"""Checks of an op under autocast, vmap, tracing and compilation."""

from __future__ import annotations

import os
import shutil
from functools import reduce
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from opgen.analysis.dtypes import possible_dtypes
from opgen.conformance.compare import assert_same
from opgen.conformance.gradient_checks import requiring_grad, with_gradients
from opgen.conformance.kernel_checks import layouts, with_gaps
from opgen.conformance.outcome import NotApplicable, Skip
from opgen.conformance.samples import Samples
from opgen.conformance.subject import Subject, Values, all_tensors, changed
from opgen.model.dtypes import CASTABLE
from opgen.model.project import Op
from opgen.runtime.python.values import labelled, map_tensors, show, tensors_in

_CASTABLE = [getattr(torch, name) for name in CASTABLE]


def _need_tracing(op: Op) -> None:
    if not op.can_be_traced:
        raise Skip("no shape rule for the results: add them, or a Meta kernel")


def _need_compiling(op: Op) -> None:
    _need_tracing(op)
    if "pt2_compliant_tag" not in op.tags and not op.is_implicit:
        raise Skip("torch can't compile an op that returns an argument beside other results")
    if {"inplace", "out"} & set(op.tags) and not hasattr(torch.Tag, "inplace"):
        raise Skip("this torch can't compile an op that returns its argument")


def opcheck(subject: Subject, samples: Samples) -> None:
    _need_compiling(subject.op)
    values = samples.filled()[0]
    values |= requiring_grad(subject.op, values) if not subject.op.is_implicit else {}
    tests = ["test_schema", "test_autograd_registration", "test_faketensor"]
    if not subject.op.is_random:
        tests.append("test_aot_dispatch_dynamic")
    args, kwargs = subject.description.split(values)
    torch.library.opcheck(subject.description.overload, tuple(args), kwargs, test_utils=tests)


def fake(subject: Subject, samples: Samples) -> None:
    _need_tracing(subject.op)
    for values in samples.filled():
        for variant in (values, *layouts(subject, values)):
            real = subject.run(variant)
            mode = FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True)
            stand_ins = changed(variant, mode.from_tensor)
            with mode:
                traced = subject.run_in_place(stand_ins)
            for name, value in traced.items():
                _compare_layouts(name, value, real[name])


def _compare_layouts(name: str, traced: Any, real: Any) -> None:
    if len(tensors_in(traced)) != len(tensors_in(real)):
        raise AssertionError(f"{name} is {show(real)}, but tracing expects {show(traced)}")
    for (label, a), b in zip(labelled(name, traced), tensors_in(real), strict=True):
        sizes = zip(a.shape, b.shape, strict=False)
        is_same = (a.dtype, a.dim(), a.device) == (b.dtype, b.dim(), b.device)
        if not is_same or any(isinstance(x, int) and x != y for x, y in sizes):
            raise AssertionError(f"{label} is {show(b)}, but tracing expects {show(a)}")
        strides = zip(a.stride(), b.stride(), b.shape, strict=True)
        if b.numel() and any(isinstance(x, int) and x != y and n > 1 for x, y, n in strides):
            raise AssertionError(f"{label} has strides {b.stride()}; tracing expects {a.stride()}")


def autocast(subject: Subject, samples: Samples) -> None:
    policy = subject.op.autocast
    if policy is None or samples.dtype not in _CASTABLE:
        raise NotApplicable
    lowered = [name for name, cast in policy.casts.items() if cast == "lower_precision"]
    allowed = [possible_dtypes(name, subject.op.rules) for name in lowered]
    for lower in (torch.bfloat16, torch.float16):
        is_refused = any(dtypes is not None and show(lower) not in dtypes for dtypes in allowed)
        if is_refused or samples.dtype not in (torch.float32, lower):
            continue
        for values in samples.filled():
            # What is cast anyway may arrive in any precision, as from an earlier op in the block.
            early = [name for name, cast in policy.casts.items() if cast == "fp32"]
            early += [name for name, cast in policy.casts.items() if cast == "promote"][1:]
            for variant in (values, values | {name: _cast(values[name], lower) for name in early}):
                with torch.autocast(samples.device.type, dtype=lower):
                    actual = subject.run(variant)
                expected = _cast_by_hand(subject, variant, lower)
                assert_same(actual, expected, f"under {show(lower)} autocast")


def _cast(value: Any, dtype: torch.dtype) -> Any:
    return map_tensors(lambda t: t.to(dtype) if t.dtype in _CASTABLE else t, value)


def _cast_by_hand(subject: Subject, values: Values, lower: torch.dtype) -> Values:
    policy = subject.op.autocast
    assert policy is not None
    promoted = {name: values[name] for name, cast in policy.casts.items() if cast == "promote"}
    dtypes = [tensor.dtype for tensor in all_tensors(promoted) if tensor.dtype in _CASTABLE]
    targets = {
        "fp32": torch.float32,
        "lower_precision": lower,
        "promote": reduce(torch.promote_types, dtypes or [lower]),
    }
    cast = {n: _cast(values[n], targets[how]) for n, how in policy.casts.items() if how in targets}
    results = subject.run(values | cast)
    arrived = values[policy.output] if policy.output else None
    if arrived is not None and arrived.dtype in _CASTABLE:
        results |= {name: _cast(results[name], arrived.dtype) for name in policy.restored}
    return results


def vmap(subject: Subject, samples: Samples) -> None:
    op = subject.op
    if op.has_data_dependent_shape or op.is_random or not op.schema.tensor_arguments:
        raise NotApplicable
    mutated = [argument.name for argument in op.schema.mutated]
    for first in samples.filled():
        second = samples.other_values(first)
        names = [a.name for a in op.schema.tensor_arguments if tensors_in(first[a.name])]
        subsets = [names, *([n for n in names if n == one or n in mutated] for one in names)]
        # Any mix of the tensors that share a dim may fold.
        subsets += [[n for n in names if n in fold.inputs] for fold in op.batching.folds]
        for subset in dict.fromkeys(map(tuple, filter(None, subsets))):
            _compare_with_loop(subject, first, {name: second[name] for name in subset})


def _compare_with_loop(subject: Subject, first: Values, second: Values) -> None:
    def tensors_of(results: Values) -> Values:
        return {label: t for name, value in results.items() for label, t in labelled(name, value)}

    def one_sample(batched: Values) -> Values:
        mutated = {a.name: batched.get(a.name) for a in subject.op.schema.mutated}
        return tensors_of(subject.run_in_place(first | batched) | mutated)

    def stack(a: Any, b: Any) -> Any:
        if isinstance(a, list):
            return [None if x is None else stack(x, y) for x, y in zip(a, b, strict=True)]
        return torch.stack([a, b], dim)

    # With the batch last, no sample is contiguous, which a condition may forbid.
    dim = -1 if subject.accepts(changed(first, with_gaps)) else 0
    looped = [tensors_of(subject.run(values)) for values in (first, first | second)]
    if not looped[0]:
        raise NotApplicable
    batched = {name: stack(first[name], value) for name, value in second.items()}
    dims = {name: map_tensors(lambda _: dim, value) for name, value in batched.items()}
    actual = torch.vmap(one_sample, in_dims=(dims,))(batched)
    expected = {label: torch.stack([value, looped[1][label]]) for label, value in looped[0].items()}
    assert_same(actual, expected, f"under vmap of {', '.join(second)}, against a loop")


def compiled(subject: Subject, samples: Samples) -> str | None:
    _need_compiling(subject.op)
    torch.compiler.reset()
    has_compiler = shutil.which(os.environ.get("CXX", "g++")) is not None  # as Inductor looks
    # Inductor would spend its time on torch's own ops inside a composite.
    backend = "inductor" if has_compiler and not subject.op.is_implicit else "aot_eager"
    function = torch.compile(subject.wrapper, fullgraph=True, dynamic=True, backend=backend)
    values = samples.filled()[0]
    actual = with_gradients(subject, values, function)
    assert_same(actual, with_gradients(subject, values), "compiled, against eager")
    return None if has_compiler else "used aot_eager, since Inductor needs a C++ compiler"
