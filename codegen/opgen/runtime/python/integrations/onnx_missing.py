"""Tells the ONNX exporter what to say of an op that it can't translate."""

from functools import partial
from typing import NoReturn

from ..loading.library import Library
from ..op import Op
from ..private.onnx import translate_to_onnx


def register(library: Library) -> None:
    for op in (op for op in library.ops.values() if not op.is_implicit):
        translate_to_onnx(op.overload, partial(refuse, op))


def refuse(op: Op, /, *_args: object, **_kwargs: object) -> NoReturn:
    cure = "Give it `onnx: package.module:function` in ops.yaml, which may name its reference"
    raise NotImplementedError(f"{op.name} can't be exported to ONNX. {cure}")
