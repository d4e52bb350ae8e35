"""The most memory that a call takes from torch's allocator, beyond what was there before."""

from __future__ import annotations

import os
from itertools import accumulate

import torch

from opgen.verify.bench.timing import Call


def peak_bytes(function: Call, device: str) -> int:
    if device != "cpu":
        torch.accelerator.reset_peak_memory_stats()
        before = torch.accelerator.memory_allocated()
        function()
        return torch.accelerator.max_memory_allocated() - before
    # The CPU's allocator keeps no count, but tells the profiler of each block.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or it logs each start and stop
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        function()
    assert profile is not None and profile.kineto_results is not None
    blocks = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    blocks.sort(key=lambda event: event.start_ns())
    return max(accumulate((event.nbytes() for event in blocks), initial=0))
