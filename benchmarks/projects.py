"""The projects that benchmarks make, and the commands that they run on them."""

from __future__ import annotations

import importlib
import resource
import subprocess
import sys
from pathlib import Path
from typing import Any

ENTRY = """
  - func: {name}(Tensor x, Tensor y) -> Tensor out
    dispatch: [CPU]
    structured: true
    dtypes: [float32]
    tensors:
      x: T[...]
      y: T[...]
      out: T[...]
    batchable: [...]
    autocast: fp32
    derivatives:
      x: grad * y
      y: grad * x
    tangents:
      out: x_t * y + x * y_t
"""


def write_spec(folder: Path, count: int, header: str = "namespace: bench") -> None:
    entries = "".join(ENTRY.format(name=f"mul{index}") for index in range(count))
    (folder / "ops.yaml").write_text(f"{header}\nops:{entries}")


def with_python_kernel(entries: str, kernel: str) -> str:
    """Entries made from ENTRY, with the kernel `module:function` in place of their C++ ones."""
    return entries.replace("[CPU]", f"{{CPU: '{kernel}'}}").replace("    structured: true\n", "")


def run(folder: Path, *command: str) -> float:
    """The CPU time of the command, and of all that it starts."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def opgen(folder: Path, *arguments: str) -> float:
    return run(folder, sys.executable, "-m", "opgen", *arguments)


def build_and_import(folder: Path, package: str) -> Any:
    opgen(folder, "build")
    sys.path.append(str(folder / "python"))
    return importlib.import_module(package)
