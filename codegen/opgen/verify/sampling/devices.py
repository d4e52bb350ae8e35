"""Which devices an op can run on, and the state that it finds them in."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from opgen.model.devices import Device
from opgen.runtime.python.private.dispatch import has_kernel
from opgen.verify.sampling.subject import Subject, set_seed


def obstacle(subject: Subject, device: Device) -> str:
    """Why the op can't run on that device here, if it can't."""
    module = getattr(torch, device.type, None)
    if module is None or not module.is_available():
        return "no GPU" if device.type == "cuda" else f"no {device.type} device"
    if subject.op.kernel(device.key) and not has_kernel(subject.description.name, device.key):
        return f"built without {device.key}"
    return ""


@contextmanager
def seeded(device: torch.device, seed: int) -> Iterator[None]:
    """The caller's random state is put back afterwards."""
    is_gpu = device.type == "cuda"
    with torch.random.fork_rng(devices=[torch.cuda.current_device()] if is_gpu else []):
        set_seed(seed)
        yield
