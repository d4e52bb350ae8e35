"""The values that `--arg` gives."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from opgen.build.manifest import BuildError
from opgen.model.dtypes import find_dtype
from opgen.model.project import Op
from opgen.model.schema import Value
from opgen.verify.sampling.subject import Values

_NONES = ("none", "null")
_FLAGS = {"true": True, "false": False}
_READERS: dict[str, Any] = {
    **dict.fromkeys(("int", "SymInt"), int),
    **dict.fromkeys(("bool", "SymBool"), lambda text: _FLAGS[text.lower()]),
    **dict.fromkeys(
        ("Scalar", "Tensor"),
        lambda text: int(text) if text.lstrip("-").isdecimal() else float(text),
    ),
    "float": float,
    "complex": complex,
    "str": str,
    "ScalarType": lambda text: getattr(torch, find_dtype(text) or ""),
}


def given_to(op: Op, texts: Mapping[str, str]) -> Values:
    """Those that name an argument of the op, in its types. A tensor's is what fills it."""
    given = {}
    for argument in (one for one in op.schema.public.arguments if one.name in texts):
        text = texts[argument.name]
        if argument.base not in _READERS and text.lower() not in _NONES:
            raise BuildError(f"--arg can't set {argument.name}, which is a {argument.base}")
        try:
            given[argument.name] = _value(argument, text)
        except (ValueError, KeyError, AttributeError):
            what = (
                "a number to fill it with" if argument.holds_tensors else f"of type {argument.type}"
            )
            raise BuildError(f"--arg {argument.name}: '{text}' is not {what}") from None
    return given


def _value(argument: Value, text: str) -> Any:
    if argument.is_optional and text.lower() in _NONES:
        return None
    read = _READERS[argument.base]
    if not argument.is_list or argument.holds_tensors:
        return read(text)
    items = [read(item.strip()) for item in text.strip(" []()").split(",") if item.strip()]
    items *= (argument.list_size or 1) if len(items) == 1 else 1
    if len(items) != (argument.required_length or len(items)):
        raise ValueError
    return items
