"""Runs a program as `__main__`, which it stays. `runpy` would take that away when it returns."""

from __future__ import annotations

import runpy
import sys
from pathlib import Path
from types import ModuleType


def run_as_main(program: str, is_module: bool) -> None:
    main = sys.modules["__main__"] = ModuleType("__main__")
    if is_module:
        runpy._run_module_as_main(program)  # type: ignore[attr-defined]
    else:
        main.__file__ = str(path := Path(program).absolute())
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(main))
