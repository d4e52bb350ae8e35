"""Extends the other parts of torch, once a program turns to them."""

import copy
import sys
import warnings
from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


class AfterImport:
    """An import hook. Once torch's `module` has run, it calls `register` of the runtime's `own`."""

    def __init__(self, module: str, own: str, library: Any) -> None:
        self.module, self.own, self.library = module, own, library
        self._register() if module in sys.modules else sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        later = sys.meta_path[sys.meta_path.index(self) + 1 :] if name == self.module else ()
        specs = (one.find_spec(name, path, target) for one in later if hasattr(one, "find_spec"))
        spec: Any = next(filter(None, specs), None)
        if spec and target is None:
            run, spec.loader = spec.loader.exec_module, copy.copy(spec.loader)  # it may be shared
            spec.loader.exec_module = lambda module: (run(module), self._register())
        return spec

    def _register(self) -> Any:
        try:
            import_module(f".{self.own}", __package__).register(self.library)
        except Exception as error:  # which must not stop torch's own import
            warnings.warn(f"{__package__} can't extend {self.module}: {error}", stacklevel=2)


def scriptable(wrapper: Function) -> Function:
    twins, name = f"{wrapper.__module__}._torchscript", f"script_{wrapper.__name__}"
    vars(wrapper)["__prepare_scriptable__"] = lambda: getattr(import_module(twins), name)
    return wrapper
