"""What a package was generated from, and the checks that keep old code from running unnoticed."""

import shlex
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import torch

from opgen.model.building import SOURCE_STAMP
from opgen.model.layout import BUILD_FOLDER
from opgen.spec.spec_file import current_digest

from ..private.dispatch import is_registered
from .import_hook import before_reload

_GENERATED = __name__.removesuffix("._runtime.loading.provenance")
PACKAGE = _GENERATED.rpartition(".")[0]
FOLDER = Path(__file__).parents[3]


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
        # A strict editable install imports from a tree of links.
        for folder in (FOLDER, Path(__file__).resolve().parents[3]):
            spec = Path(*folder.parts[: -len(within)], self.spec_file)
            if folder.parts[-len(within) :] == within and spec.is_file():
                return spec
        return None

    @property
    def cure(self) -> str:
        if self.spec is None:
            command = "pip install --no-build-isolation --force-reinstall --no-deps ."
            return f"Build it from source: `{command}`"
        if (self.spec.parent / BUILD_FOLDER / PACKAGE / SOURCE_STAMP).is_file():
            return f"Run the build of {self.spec.parent} again, with pip or CMake as before."
        command = (
            f"opgen {'build' if self.cpp_checksum else 'generate'} {shlex.quote(str(self.spec))}"
        )
        return f"Run `{command}`, or `pip install -e .` in that folder."

    def check_is_current(self) -> None:
        if self.spec and current_digest(self.spec, self.include) != self.spec_digest:
            raise ImportError(f"{PACKAGE} is older than its {self.spec_file}. {self.cure}")

    def check_names_are_free(self, op_names: Iterable[str]) -> None:
        cure = "Import only one of them, or give one another `namespace:` and build it again."
        for package, other in loaded_origins().items():
            if package != PACKAGE and other.namespace == self.namespace:
                both = f"{PACKAGE} and {package}"
                raise ImportError(f"{both} both claim the namespace '{self.namespace}'. {cure}")
        namespace = vars(getattr(torch.ops, self.namespace))
        if taken := next(filter(is_registered, op_names), None):
            if namespace.get("_opgen_owner") == PACKAGE:
                raise ImportError(f"{PACKAGE} left sys.modules, but its ops stay. Restart Python.")
            raise ImportError(f"{PACKAGE} defines {taken}, as another library already has. {cure}")
        namespace["_opgen_owner"] = PACKAGE


def loaded_origins() -> dict[str, Provenance]:
    """The provenance of each generated package in this process, by its name."""
    return {
        name.removesuffix("._generated._ops"): vars(module)["library"].origin
        for name, module in list(sys.modules.items())
        if name.endswith("._generated._ops") and "library" in vars(module)
    }


def refuse_stale_reloads(files: list[Path]) -> None:
    """Ops stay registered, so `importlib.reload` can't bring in new ones."""
    stamps = list(map(_stamp, files))

    def refuse() -> None:
        raise ImportError(f"{PACKAGE} can't replace the ops that it has loaded. Restart Python.")

    def refuse_if_changed() -> None:
        if list(map(_stamp, files)) != stamps:
            refuse()

    before_reload(PACKAGE, refuse_if_changed)
    before_reload(_GENERATED, refuse_if_changed)
    before_reload(f"{_GENERATED}._ops", refuse)


def _stamp(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_mtime_ns, path.stat().st_size) if path.exists() else None
