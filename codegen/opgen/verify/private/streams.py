"""A way to keep a CUDA stream busy."""

import torch


def keep_busy(cycles: int) -> None:
    torch.cuda._sleep(cycles)
