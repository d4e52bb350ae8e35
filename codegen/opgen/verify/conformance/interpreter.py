"""Triton's interpreter has no arithmetic in bfloat16, so a right kernel is wrong there."""

from __future__ import annotations

import importlib
import importlib.util
import os
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from unittest import mock

import torch

from opgen.verify.conformance.outcome import Skip


class Misinterpreted(Skip):
    pass


def skipping_bfloat16() -> AbstractContextManager[object]:
    """Raise in place of an interpreted launch that is given such a tensor."""
    is_on = os.environ.get("TRITON_INTERPRET", "0") != "0"
    if not is_on or importlib.util.find_spec("triton") is None:
        return nullcontext()
    executor = importlib.import_module("triton.runtime.interpreter").GridExecutor
    launch = executor.__call__

    def guarded(self: object, *args: Any, **kwargs: Any) -> Any:
        if any(getattr(one, "dtype", None) is torch.bfloat16 for one in (*args, *kwargs.values())):
            raise Misinterpreted("Triton's interpreter can't compute in bfloat16")
        return launch(self, *args, **kwargs)

    return mock.patch.object(executor, "__call__", guarded)
