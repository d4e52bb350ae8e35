"""Lets a package act when a program imports a part of torch, or reloads the package."""

import copy
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Action = Callable[[], None]


class OpgenImportHook:
    """One serves all generated packages, so later versions must keep its name and two tables."""

    def __init__(self) -> None:
        self.after_import: dict[str, list[Action]] = defaultdict(list)
        self.before_reload: dict[str, list[Action]] = defaultdict(list)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if target is not None:
            for action in self.before_reload.get(name, ()):
                action()
            return None
        if name not in self.after_import:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path) for finder in later if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec and spec.loader:
            spec.loader = self._acting_afterwards(name, spec.loader)
        return spec

    def _acting_afterwards(self, name: str, loader: Any) -> Any:
        def exec_module(module: ModuleType) -> None:
            loader.exec_module(module)
            for action in self.after_import.pop(name, ()):
                action()

        own = copy.copy(loader)  # it may be shared
        own.exec_module = exec_module
        return own


def _hook() -> OpgenImportHook:
    for finder in sys.meta_path:
        if type(finder).__name__ == OpgenImportHook.__name__:  # each package has its own class
            return finder  # type: ignore[return-value]
    sys.meta_path.insert(0, hook := OpgenImportHook())
    return hook


def after_import(module: str, action: Action) -> None:
    if module in sys.modules:
        action()
    else:
        _hook().after_import[module].append(action)


def before_reload(module: str, action: Action) -> None:
    hook = _hook()
    hook.before_reload[module].append(action)
    # A finder that another library has since put first may know the module, and end the search.
    sys.meta_path.remove(hook)
    sys.meta_path.insert(0, hook)


def extend_after_import(module: str, integration: str, library: object) -> None:
    def register() -> None:
        try:
            import_module(f"..integrations.{integration}", __package__).register(library)
        except Exception as error:  # which must not stop torch's own import
            warnings.warn(f"{__package__} can't extend {module}: {error}", stacklevel=2)

    after_import(module, register)
