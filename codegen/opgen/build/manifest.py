"""Reads the manifest that `opgen generate` writes."""

import json
import os
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path

from opgen.model.building import KernelBuild
from opgen.model.layout import (
    BINARY,
    BUILD_FOLDER,
    GENERATED,
    HEADER_KEYS,
    MANIFEST,
    PYTHON,
    UNFINISHED,
)
from opgen.model.targets import CUDA_MACROS
from opgen.spec.spec_file import current_digest


class BuildError(Exception):
    """Says what went wrong and what to do. It prints without a traceback."""

    def _render_traceback_(self) -> list[str]:
        """IPython shows these lines in place of opgen's own frames."""
        return str(self).splitlines()


@dataclass(frozen=True)
class ExpectedKernel:
    op: str
    key: str
    function: str
    signature: str
    header: str  # empty where the user's own headers declare it


@dataclass(frozen=True)
class Manifest:
    root: Path
    spec_file: str
    spec_digest: str
    package: str
    kernel_api: str
    abi: str
    options: dict[str, list[str]]
    sources: list[str]
    kernels: list[ExpectedKernel]
    # The manifest of 0.1.0 lacks these. It is read only to replace that release's files.
    namespace: str = ""
    include: Sequence[str] = ()
    python_dir: str = PYTHON
    generated_dir: str = GENERATED
    stubs: dict[str, str] = field(default_factory=dict)  # the checksum of each, as written
    opgen_version: str = "0.1.0"
    files: Sequence[str] = ()  # that are generated
    own_builds: Sequence[KernelBuild] = ()

    def is_current(self, abi: str = "") -> bool:
        """Whether the generated files are whole, and are for the YAML as it is now."""
        abi = abi or os.environ.get("OPGEN_ABI", "").lower() or self.abi
        spec = self.root / self.spec_file
        is_whole = bool(self.files) and all((self.root / path).is_file() for path in self.files)
        is_finished = not (self.root / self.generated_dir / UNFINISHED).exists()
        is_unchanged = spec.is_file() and current_digest(spec, self.include) == self.spec_digest
        return is_whole and is_finished and is_unchanged and abi == self.abi

    @property
    def module(self) -> str:
        return f"{self.package}.{BINARY}"

    @property
    def cuda_macros(self) -> list[str]:
        return [*CUDA_MACROS, *self.options["cuda_defines"]]

    @property
    def build_dir(self) -> Path:
        return self.root / BUILD_FOLDER / self.package

    def variant_dir(self, torch_version: str, *traits: str) -> Path:
        """The folder of one kind of build, whose objects no other kind can use."""
        parts = ("torch", torch_version, sys.implementation.cache_tag, self.abi, *traits)
        return self.build_dir / "-".join(filter(None, parts))

    @property
    def headers(self) -> list[str]:
        return [header for key in HEADER_KEYS for header in self.options[key]]

    @property
    def package_dir(self) -> Path:
        return self.root.joinpath(self.python_dir, *self.package.split("."))


def read_manifest(root: Path, generated_dir: str | Path) -> Manifest | None:
    try:
        content = json.loads((root / generated_dir / MANIFEST).read_text("utf-8"))
        content["kernels"] = [ExpectedKernel(**kernel) for kernel in content["kernels"]]
        content["own_builds"] = [KernelBuild(**one) for one in content.get("own_builds", ())]
        content |= content["options"].pop("more", {})  # where 0.2.0 wrote the later fields
        content["options"] = defaultdict(list, content["options"])
        known = {one.name for one in fields(Manifest)}
        return Manifest(root, **{key: content[key] for key in known & content.keys()})
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None
