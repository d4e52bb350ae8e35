"""`opgen init`."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from pathlib import Path

from opgen import writer
from opgen.analysis.project import read_project
from opgen.build.files import locked
from opgen.build.manifest import BuildError
from opgen.diagnostics import InvalidProject
from opgen.emit.cpp.text import namespace
from opgen.emit.project import emit
from opgen.emit.templating import render
from opgen.targets import TORCH_REQUIREMENT

_TEMPLATES = {
    "ops.yaml": "ops.yaml",
    "pyproject.toml": "pyproject.toml",
    "README.md": "README.md",
    ".gitignore": "gitignore",
    "tests/test_ops.py": "test_ops.py",
}


def create_project(folder: Path, is_python: bool = False) -> str:
    """Return the package's name."""
    root = folder.resolve()
    name = re.sub(r"[^a-z0-9]+", "_", root.name.lower()).strip("_")
    name = f"ops_{name}" if name[:1].isdigit() else name
    kernel = (
        {f"python/{name}/kernels.py": "kernels.py"}
        if is_python
        else {"csrc/cpu/scaled_add.cpp": "kernel.cpp"}
    )
    values = {"name": name, "cpp_namespace": namespace(name), "torch": TORCH_REQUIREMENT}
    files = {
        path: render(f"init/{template}", is_python=is_python, **values)
        for path, template in (_TEMPLATES | kernel).items()
    }
    try:
        output = emit(read_project(files["ops.yaml"].encode()))
    except InvalidProject:
        raise BuildError(f"'{name}' can't name a package. Choose another folder.") from None
    output = replace(output, stubs=output.stubs | files)
    output.stubs[f"python/{name}/py.typed"] = ""

    if taken := [path for path in (*output.stubs, *output.folders) if os.path.lexists(root / path)]:
        raise BuildError(f"{folder} already has {', '.join(taken)}. Nothing was written.")
    root.mkdir(parents=True, exist_ok=True)
    with locked(root):
        writer.apply(root, output, writer.find_changes(root, output))
    return name
