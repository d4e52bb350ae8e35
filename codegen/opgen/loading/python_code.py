"""The user's Python that a spec names, as it is at one load."""

from __future__ import annotations

import ast
import pkgutil
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from opgen.build.manifest import BuildError
from opgen.build.sources import files_under
from opgen.model.kernels import Kernel, Origin
from opgen.model.layout import BINARY
from opgen.model.project import Op, Project

CELLS = "_opgen_cells"  # the package's module for the functions of `__main__`
_BESIDE = "_opgen_beside"  # and its folder for the modules that lie beside the spec


class PythonCode:
    def __init__(self, project: Project, root: Path | None) -> None:
        """`root` is None if the spec was given as text."""
        self.project = project
        self.functions: dict[str, Callable[..., object]] = {}  # by their names in CELLS
        self.files: dict[str, bytes] = {}  # by their paths in a project
        self.copies: dict[str, str] = {}  # what follows the new package's name, by module
        self._folders = [root / project.python_dir, root] if root else [Path.cwd()]
        if root and (root / project.package_dir).is_dir():
            self.copies[project.package] = ""
            self._copy(root / project.package_dir, project.package_dir)
        for op in project.ops:
            for target in op.python_functions:
                module, _, function = target.partition(":")
                if module == "__main__":
                    self.functions[_cell_name(function)] = self._cell_function(op, target)
                else:
                    self._copy_if_beside(module)

    def _copy(self, source: Path, target: str) -> None:
        """Copy a module or a package, and then what it imports from beside the spec."""
        paths = {target: source}
        if source.is_dir():
            names = (Path(name) for name in files_under(source, "."))
            own = (n for n in names if n.parts[0] != "_generated" and not n.name.startswith(BINARY))
            paths = {f"{target}/{name}": source / name for name in own}
        for copy, path in paths.items():
            self.files[copy] = path.read_bytes()
            if path.suffix == ".py":
                for module in _imported(self.files[copy]):
                    self._copy_if_beside(module)

    def _copy_if_beside(self, module: str) -> None:
        top = module.partition(".")[0]
        if in_copy(module, self.copies) is not None or top in ("torch", *sys.stdlib_module_names):
            return
        for folder in self._folders:
            is_package = (folder / top / "__init__.py").is_file()
            if is_package or folder.joinpath(*module.split(".")).with_suffix(".py").is_file():
                source = folder / (top if is_package or top != module else f"{top}.py")
                # A package with ops or a binary of its own can't be imported twice.
                if not any(source.rglob("*.so")) and not any(source.rglob("_generated")):
                    self.copies[top] = f".{_BESIDE}.{top}"
                    self._copy(source, f"{self.project.package_dir}/{_BESIDE}/{source.name}")
                return

    def _cell_function(self, op: Op, target: str) -> Callable[..., object]:
        with suppress(AttributeError):
            function: object = pkgutil.resolve_name(target)
            if callable(function):
                return function
        needs = f"{self.project.qualified_name(op)} needs {target}"
        raise BuildError(f"{needs}, which is not defined as a function. Run its cell first.")

    def renamed(self, name: str) -> Project:
        """The project, for a namespace and a package of that name."""

        def moved(target: str) -> str:
            module, _, function = target.partition(":")
            if module == "__main__" and _cell_name(function) in self.functions:
                return f"{name}.{CELLS}:{_cell_name(function)}"
            within = in_copy(module, self.copies)
            return target if within is None else f"{name}{within}:{function}"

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


def in_copy(module: str, copies: dict[str, str]) -> str | None:
    """The name of a module's copy, relative to the new package, or None if it has no copy."""
    owners = (owner for owner in copies if f"{module}.".startswith(f"{owner}."))
    return next((copies[owner] + module.removeprefix(owner) for owner in owners), None)


def _cell_name(function: str) -> str:
    return function.replace(".", "__")


def _imported(source: bytes) -> Iterator[str]:
    with suppress(SyntaxError, ValueError):  # which its import will report
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module
