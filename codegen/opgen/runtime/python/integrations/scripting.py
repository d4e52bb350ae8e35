"""Lets torch.jit.script find the scriptable form of a wrapper."""

from collections.abc import Callable
from importlib import import_module
from typing import TypeVar

Function = TypeVar("Function", bound=Callable[..., object])


def scriptable(wrapper: Function) -> Function:
    twins, name = f"{wrapper.__module__}._torchscript", f"script_{wrapper.__name__}"
    # TorchScript looks for this attribute.
    vars(wrapper)["__prepare_scriptable__"] = lambda: getattr(import_module(twins), name)
    return wrapper
