"""Finds a private function of torch. One that is gone fails only when it is used."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch

_C: Any = torch._C


def find(name: str) -> Callable[..., Any]:
    def missing(*_args: object) -> NoReturn:
        raise RuntimeError(f"torch {torch.__version__} lacks torch._C.{name}. Update this package.")

    return getattr(_C, name, missing)
