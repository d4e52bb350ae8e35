"""Reads the manifest that `opgen generate` writes."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path

from opgen.layout import MANIFEST


class BuildError(Exception):
    """Says what went wrong and what to do. It prints without a traceback."""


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

    @property
    def package_dir(self) -> Path:
        return self.root.joinpath("python", *self.package.split("."))


def read_manifest(root: Path) -> Manifest | None:
    try:
        content = json.loads((root / MANIFEST).read_text("utf-8"))
        del content["note"]
        content["kernels"] = [ExpectedKernel(**kernel) for kernel in content["kernels"]]
        return Manifest(root, **content)
    except (OSError, ValueError, LookupError, TypeError):
        return None
