"""Evaluates the YAML's expressions, by the same code that a generated rule would run."""

from __future__ import annotations

import math
from functools import cache
from types import CodeType
from typing import Any, Protocol

import torch

from opgen.emit.python.expressions import Expressions
from opgen.model import expr as e
from opgen.model.project import Op
from opgen.runtime.python.calls import expressions as helpers
from opgen.runtime.python.sizes import equal

_GLOBALS = {**vars(helpers), "equal": equal, "math": math, "torch": torch}


class Names(Protocol):
    def __getitem__(self, name: str, /) -> Any: ...


@cache
def _compiled(code: str) -> CodeType:
    return compile(code, "ops.yaml", "eval")


def evaluate(expr: e.Expr, op: Op, description: object, names: Names) -> Any:
    python = Expressions(op, "op", 'call["{}"]'.format, [*op.values, *op.rules.variables])
    return eval(_compiled(python.code(expr)), _GLOBALS, {"call": names, "op": description})
