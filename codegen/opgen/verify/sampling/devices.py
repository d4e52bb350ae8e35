"""Which devices an op can run on, and the state that it finds them in."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch

from opgen.model.devices import Device
from opgen.model.expr import conjuncts, mentions
from opgen.runtime.python.private.dispatch import has_kernel
from opgen.verify.sampling.evaluation import evaluate
from opgen.verify.sampling.subject import Subject, set_seed


def obstacle(subject: Subject, device: Device) -> str:
    """Why the op can't run on that device here, if it can't."""
    module = getattr(torch, device.type, None)
    if module is None or not module.is_available():
        return "no GPU" if device.type == "cuda" else f"no {device.type} device"
    if subject.op.is_existing:
        return ""
    if subject.op.kernel(device.key) and not has_kernel(
        subject.description.registered_name, device.key
    ):
        return f"built without {device.key}"
    return _obstacle_to_kernel(subject.on(device.type)) if subject.kernel else ""


def _obstacle_to_kernel(subject: Subject) -> str:
    kernel = subject.listed_kernel(subject.device)
    assert kernel is not None
    with suppress(ImportError):  # which the checks then report, as a failure
        if why := subject.why_absent(kernel):
            return f"the kernel {why}"
    for condition in kernel.conditions:
        of_the_gpu = (part for part in conjuncts(condition.expr) if not mentions(part))
        if not all(evaluate(part, subject.op, subject.description, {}) for part in of_the_gpu):
            return f"the kernel requires {condition.text}"
    return ""


@contextmanager
def seeded(device: torch.device, seed: int) -> Iterator[None]:
    """The caller's random state is put back afterwards."""
    is_gpu = device.type == "cuda"
    with torch.random.fork_rng(devices=[torch.cuda.current_device()] if is_gpu else []):
        set_seed(seed)
        yield
