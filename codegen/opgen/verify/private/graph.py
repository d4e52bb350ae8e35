"""Autograd's graph, and the backward pass that is running through it."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import Node

_C: Any = torch._C


def base_of(tensor: Tensor) -> Tensor | None:
    return tensor._base


def running_node() -> Node:
    node: Node = _C._current_autograd_node()
    return node
