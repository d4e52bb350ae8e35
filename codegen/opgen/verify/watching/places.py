"""Where in a program a call was made: in which `nn.Module`, and on which line."""

from __future__ import annotations

import inspect
from typing import NamedTuple
from weakref import ReferenceType, WeakValueDictionary, ref

from torch import nn

from opgen.runtime.python.private.compiler import GRAPH_RUNNER

_LIBRARIES = ("torch", "opgen", "contextlib", "functools")


class Place(NamedTuple):
    line: str
    modules: list[ReferenceType[nn.Module]]  # from the innermost out
    is_compiled: bool


def current_place() -> Place:
    line, modules, is_compiled = "", [], False
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        home, code = str(frame.f_globals.get("__name__")), frame.f_code
        if home == GRAPH_RUNNER and not is_compiled:
            line, is_compiled = "", True  # the frames so far were of generated code
        if home == nn.Module.__module__ and code.co_name == "_call_impl":
            modules.append(ref(frame.f_locals["self"]))
        is_library = home.partition(".")[0] in _LIBRARIES or "._generated" in home
        if not line and not is_library and "__name__" in frame.f_globals:
            line = f"{code.co_filename}:{frame.f_lineno}"
    return Place(line, modules, is_compiled)


class ModuleNames:
    """Remembers the outermost modules, since a checkpoint calls a block without its model."""

    def __init__(self) -> None:
        self._roots: WeakValueDictionary[int, nn.Module] = WeakValueDictionary()

    def note(self, place: Place) -> None:
        if place.modules and (root := place.modules[-1]()) is not None:
            self._roots[id(root)] = root

    def name_of(self, place: Place) -> str:
        """As in `transformer.h.3.mlp.act (Gelu)`."""
        if not place.modules or (module := place.modules[0]()) is None:
            return ""
        named = (pair for root in list(self._roots.values()) for pair in root.named_modules())
        path = max((name for name, one in named if one is module), key=len, default="")
        return f"{path} ({type(module).__name__})" if path else type(module).__name__
