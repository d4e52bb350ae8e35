"""Checks of what a kernel reads, writes and computes."""

from __future__ import annotations

import ctypes
import pkgutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from operator import methodcaller

import torch

from opgen.conformance.compare import assert_same
from opgen.conformance.devices import obstacle
from opgen.conformance.gradient_checks import with_gradients
from opgen.conformance.outcome import NotApplicable, Skip
from opgen.conformance.samples import Samples
from opgen.conformance.subject import Subject, Values, all_tensors, changed
from opgen.emit.cpp.kernels import unfilled_stub
from opgen.model.devices import DEVICES
from opgen.runtime.python.values import labelled, show, tensors_in

_M_PERTURB = -6


def runs(subject: Subject, samples: Samples) -> None:
    kernel = next(
        (subject.op.kernel(d.key) for d in subject.op.devices if d.type == samples.device.type),
        None,
    )
    if kernel and (path := unfilled_stub(subject.op, kernel, subject.root)):
        raise AssertionError(f"the {kernel.key} kernel is still a stub: fill in {path}")
    for values in samples.filled():
        subject.run(values)


def strided(subject: Subject, samples: Samples) -> None:
    if not subject.op.schema.tensor_arguments:
        raise NotApplicable
    for values in samples.filled():
        expected = subject.run(values)
        for variant in layouts(subject, values):
            assert_same(subject.run(variant), expected, "with inputs that are not contiguous")


def layouts(subject: Subject, values: Values) -> Iterator[Values]:
    """The same values in other layouts, wherever the conditions allow it."""
    for lay_out in (_reversed, with_gaps):
        variant = values
        for argument in subject.op.schema.tensor_arguments:
            if subject.accepts(attempt := changed(variant, lay_out, argument.name)):
                variant = attempt
        yield variant


def _reversed(tensor: torch.Tensor) -> torch.Tensor:
    order = list(range(tensor.dim()))[::-1]
    return tensor.permute(order).contiguous().permute(order)


def with_gaps(tensor: torch.Tensor) -> torch.Tensor:
    return torch.stack([torch.zeros_like(tensor), tensor], dim=-1)[..., 1]


def empty(subject: Subject, samples: Samples) -> None:
    for values in samples.empty():
        _check_written(subject, values)
        with_gradients(subject, values)


def written(subject: Subject, samples: Samples) -> None:
    if not any(result.holds_tensors for result in subject.op.schema.fresh_returns):
        raise NotApplicable
    for values in samples.filled():
        _check_written(subject, values)


def _check_written(subject: Subject, values: Values) -> None:
    with _fresh_memory_zeroed():
        _zero_cached_blocks(subject, values)
        expected = subject.run(values)
    with _fresh_memory_poisoned():
        actual = subject.run(values)
    shapes = ", ".join(map(show, all_tensors(values)))
    assert_same(actual, expected, f"an output for {shapes} is left unwritten: in poisoned memory")


def _zero_cached_blocks(subject: Subject, values: Values) -> None:
    """A GPU's allocator gives the blocks of these results, as they are left, to the next call."""
    results = subject.run(values)
    for result in subject.op.schema.fresh_returns:
        for tensor in tensors_in(results[result.name]):
            if not tensor.is_cpu:
                tensor.untyped_storage().fill_(0)


@contextmanager
def _fresh_memory_zeroed() -> Iterator[None]:
    """Otherwise it may hold an earlier run's poison. glibc fills it with the byte's complement."""
    set_option = getattr(ctypes.CDLL(None), "mallopt", lambda *_: 0)
    set_option(_M_PERTURB, 0xFF)
    try:
        yield
    finally:
        set_option(_M_PERTURB, 0)


@contextmanager
def _fresh_memory_poisoned() -> Iterator[None]:
    """In deterministic mode, torch fills new tensors with NaN or the largest integer."""
    before = torch.are_deterministic_algorithms_enabled()
    warned = torch.is_deterministic_algorithms_warn_only_enabled()
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        torch.use_deterministic_algorithms(before, warn_only=warned)


def mutation(subject: Subject, samples: Samples) -> None:
    read_only = [a.name for a in subject.op.schema.tensor_arguments if not a.is_mutated]
    if not read_only:
        raise NotApplicable
    for values in samples.filled():
        copies = changed(values, torch.clone)
        subject.run(copies)
        for name in read_only:
            pairs = zip(labelled(name, values[name]), labelled(name, copies[name]), strict=True)
            for (label, before), (_, after) in pairs:
                if not torch.equal(_bytes(before), _bytes(after)):
                    raise AssertionError(f"the kernel changed {label}, which is not a `Tensor!`")


def _bytes(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.flatten().clone(memory_format=torch.contiguous_format).view(torch.uint8)


def rival_devices(subject: Subject) -> tuple[str, str]:
    if reason := obstacle(subject, DEVICES["CUDA"]):
        raise Skip(reason)
    return "cuda", "cpu"


def cuda(subject: Subject, samples: Samples) -> None:
    if subject.op.is_random or not {device.key for device in subject.op.devices} >= {"CPU", "CUDA"}:
        raise NotApplicable
    devices = list(map(torch.device, rival_devices(subject)))
    for values in samples.filled():
        results = []
        for device in devices:
            moved = changed(values, methodcaller("to", device))
            moved |= {name: device for name, v in values.items() if isinstance(v, torch.device)}
            results.append(with_gradients(subject, moved))
        assert_same(results[0], results[1], "on CUDA against CPU")


def reference(subject: Subject, samples: Samples) -> None:
    if not subject.op.reference:
        raise NotApplicable
    function = pkgutil.resolve_name(subject.op.reference)
    for values in samples.filled():
        expected = subject.run(changed(values, torch.clone), function)
        assert_same(subject.run(values), expected, f"against {subject.op.reference}")
