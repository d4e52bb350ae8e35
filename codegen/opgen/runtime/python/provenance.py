"""What a package was generated from, and the checks that keep old code from running unnoticed."""

import shlex
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import torch

from opgen.spec.spec_file import current_digest

from . import private

_GENERATED = __name__.removesuffix("._runtime.provenance")
PACKAGE = _GENERATED.rpartition(".")[0]
FOLDER = Path(__file__).parents[2]


@dataclass(frozen=True)
class Provenance:
    namespace: str
    abi: str
    spec_file: str
    spec_digest: str
    checksum: str  # of all generated code
    python_dir: str
    include: Iterable[str] = ()
    cpp_checksum: str = ""

    @property
    def spec(self) -> Path | None:
        """The ops.yaml, if the package is imported from its project."""
        within = Path(self.python_dir, *PACKAGE.split(".")).parts
        spec = Path(*FOLDER.parts[: -len(within)], self.spec_file)
        return spec if FOLDER.parts[-len(within) :] == within and spec.is_file() else None

    @property
    def cure(self) -> str:
        if self.spec is None:
            command = "pip install --no-build-isolation --force-reinstall --no-deps ."
            return f"Build it from source: `{command}`"
        command = (
            f"opgen {'build' if self.cpp_checksum else 'generate'} {shlex.quote(str(self.spec))}"
        )
        return f"Run `{command}`, or `pip install -e .` in that folder."

    def check_is_current(self) -> None:
        if self.spec and current_digest(self.spec, self.include) != self.spec_digest:
            raise ImportError(f"{PACKAGE} is older than its {self.spec_file}. {self.cure}")

    def check_names_are_free(self, op_names: Iterable[str]) -> None:
        cure = "Import only one of them, or give one another `namespace:` and build it again."
        for name, module in list(sys.modules.items()):
            if name.endswith("._generated._ops") and name != f"{_GENERATED}._ops":
                library = vars(module).get("library")
                if library is not None and library.origin.namespace == self.namespace:
                    both = f"{PACKAGE} and {name.removesuffix('._generated._ops')}"
                    raise ImportError(f"{both} both claim the namespace '{self.namespace}'. {cure}")
        namespace = vars(getattr(torch.ops, self.namespace))
        if taken := next(filter(private.is_registered, op_names), None):
            if namespace.get("_opgen_owner") == PACKAGE:
                raise ImportError(f"{PACKAGE} left sys.modules, but its ops stay. Restart Python.")
            raise ImportError(f"{PACKAGE} defines {taken}, as another library already has. {cure}")
        namespace["_opgen_owner"] = PACKAGE


class ReloadGuard:
    """An import hook. Ops stay registered, so `importlib.reload` can't bring in new ones."""

    def __init__(self, files: list[Path]) -> None:
        self.stamps = {path: self._stamp(path) for path in files}

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if target is None or name not in (PACKAGE, _GENERATED, f"{_GENERATED}._ops"):
            return
        if name.endswith("._ops") or any(self._stamp(p) != old for p, old in self.stamps.items()):
            raise ImportError(
                f"{PACKAGE} can't replace the ops that it has loaded. Restart Python."
            )

    @staticmethod
    def _stamp(path: Path) -> tuple[int, int] | None:
        return (path.stat().st_mtime_ns, path.stat().st_size) if path.exists() else None
