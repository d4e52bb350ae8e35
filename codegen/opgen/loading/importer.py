"""Imports a copy of a package under another name."""

from __future__ import annotations

import ast
import builtins
import importlib
import shutil
import sys
import uuid
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from opgen.loading.folders import own_folder
from opgen.loading.namespaces import NamespaceRenamer
from opgen.loading.python_code import CELLS, PythonCode, in_copy


def import_copy(folder: Path, name: str, code: PythonCode) -> Any:
    shutil.copytree(folder, own_folder() / name)
    sys.meta_path.insert(0, _Finder(name, code.copies, NamespaceRenamer(code.project, name)))
    cells = sys.modules[f"{name}.{CELLS}"] = ModuleType(f"{name}.{CELLS}")
    vars(cells).update(code.functions)
    importlib.invalidate_caches()
    package = importlib.import_module(name)
    vars(package).setdefault("namespace", name)
    if code.functions:  # no file holds them, so torch.compile's caches could not tell an edit
        sys.modules[f"{name}._generated._runtime.integrations.caches"].add_checksum(
            uuid.uuid4().hex
        )
    return package


@dataclass(frozen=True, eq=False)
class _Finder:
    name: str
    copies: dict[str, str]
    renamer: NamespaceRenamer

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name.partition(".")[0] != self.name or "._generated" in name:
            return None
        spec = PathFinder.find_spec(name, path or [str(own_folder())])
        if spec and spec.origin and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.origin, self)
        return spec

    def import_(
        self, name: str, globals: Any = None, locals: Any = None, names: Any = (), level: int = 0
    ) -> Any:
        # Without `names`, the statement binds the first part of the name.
        bound = None if level else in_copy(name if names else name.partition(".")[0], self.copies)
        if bound is None:
            return builtins.__import__(name, globals, locals, names, level)
        builtins.__import__(f"{self.name}{in_copy(name, self.copies)}", fromlist=names)
        return sys.modules[self.name + bound]


class _Loader(SourceFileLoader):
    """In its module, `import myops` gives this copy, and not what it was made from."""

    def __init__(self, name: str, path: str, finder: _Finder) -> None:
        super().__init__(name, path)
        self.builtins = vars(builtins) | {"__import__": finder.import_}
        self.renamer = finder.renamer

    def get_code(self, fullname: str) -> CodeType:
        tree = ast.parse(self.get_data(self.path), self.path)
        return compile(self.renamer.visit(tree), self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self.builtins
        super().exec_module(module)
