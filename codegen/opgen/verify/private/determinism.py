"""Deterministic mode."""

import torch


def set_deterministic(is_on: bool, warn_only: bool) -> None:
    """For eager calls alone. The public function spends seconds on importing Inductor."""
    torch._C._set_deterministic_algorithms(is_on, warn_only=warn_only)
