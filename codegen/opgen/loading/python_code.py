"""The user's Python that a spec names, as it is at one load."""

from __future__ import annotations

import pkgutil
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from opgen.build.manifest import BuildError
from opgen.build.sources import files_under
from opgen.layout import BINARY
from opgen.model.project import Kernel, Op, Origin, Project

CELLS = "_opgen_cells"  # the package's module for the functions of `__main__`
_BESIDE = "_opgen_beside_"  # starts the name of a copy of a module from beside the spec


class PythonCode:
    def __init__(self, project: Project, root: Path | None) -> None:
        """Without `root`, the spec is text."""
        self.project = project
        self.functions: dict[str, Any] = {}  # by their names in CELLS
        self.files: dict[str, bytes] = {}  # by their paths in a project
        self._has_package = bool(root and (root / project.package_dir).is_dir())
        self._moved: dict[str, str] = {}  # what follows the package's name, by target
        for path in files_under(root, project.package_dir) if root else ():
            within = Path(path).relative_to(project.package_dir)
            if within.parts[0] != "_generated" and not within.name.startswith(BINARY):
                self.files[path] = Path(root or "", path).read_bytes()
        folders = [root / project.python_dir, root] if root else [Path.cwd()]
        for op in project.ops:
            for target in op.python_functions:
                self._take(op, target, folders)

    def _take(self, op: Op, target: str, folders: list[Path]) -> None:
        (module, _, function), package = target.partition(":"), self.project.package
        if module == "__main__":
            name = function.replace(".", "__")
            self.functions[name] = self._cell_function(op, target)
            self._moved[target] = f".{CELLS}:{name}"
        elif self._has_package and f"{module}.".startswith(f"{package}."):
            self._moved[target] = target.removeprefix(package)
        elif folder := next((f for f in folders if (f / f"{module}.py").is_file()), None):
            copy = f"{self.project.package_dir}/{_BESIDE}{module}.py"
            self.files[copy] = (folder / f"{module}.py").read_bytes()
            self._moved[target] = f".{_BESIDE}{module}:{function}"
            sys.path += [] if str(folder) in sys.path else [str(folder)]  # for what it imports

    def _cell_function(self, op: Op, target: str) -> Any:
        try:
            return pkgutil.resolve_name(target)
        except AttributeError:
            needs = f"{self.project.qualified_name(op)} needs {target}"
            raise BuildError(f"{needs}, which is not defined. Run its cell first.") from None

    def renamed(self, name: str) -> Project:
        """The project, for a namespace and a package of that name."""

        def moved(target: str) -> str:
            return name + self._moved[target] if target in self._moved else target

        def of_kernel(kernel: Kernel) -> Kernel:
            is_python = kernel.origin in (Origin.PYTHON, Origin.REFERENCE)
            return replace(kernel, target=moved(kernel.target)) if is_python else kernel

        def of_op(op: Op) -> Op:
            return replace(
                op,
                kernels=tuple(map(of_kernel, op.kernels)),
                reference=op.reference and moved(op.reference),
                onnx=op.onnx and moved(op.onnx),
                variants={kind: of_op(variant) for kind, variant in op.variants.items()},
            )

        return replace(self.project, namespace=name, ops=tuple(map(of_op, self.project.ops)))
