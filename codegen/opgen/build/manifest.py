"""Reads the manifest that `opgen generate` writes."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path

from opgen.model.layout import GENERATED, HEADER_KEYS, MANIFEST, PYTHON, UNFINISHED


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

    def is_current(self, spec_digest: str | None, abi: str) -> bool:
        is_whole = bool(self.files) and all((self.root / path).is_file() for path in self.files)
        is_finished = not (self.root / self.generated_dir / UNFINISHED).exists()
        return is_whole and is_finished and (spec_digest, abi) == (self.spec_digest, self.abi)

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
        content |= content["options"].pop("more", {})  # where 0.2.0 wrote the later fields
        content["options"] = defaultdict(list, content["options"])
        known = {one.name for one in fields(Manifest)}
        return Manifest(root, **{key: content[key] for key in known & content.keys()})
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None
