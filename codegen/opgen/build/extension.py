"""What the build backend does for a project that has a binary."""

from __future__ import annotations

import os
import shutil
from pathlib import Path
from typing import Any

import setuptools
from setuptools.command.build_ext import build_ext

from opgen.layout import BINARY
from opgen.targets import TARGETS, TORCH_REQUIREMENT

from .compile import compile_project
from .files import locked
from .manifest import Manifest
from .sources import distributed_files
from .torch_install import find_torch

__all__ = ["add", "build", "distributed_files", "requirements"]


def _skips_build() -> bool:
    return os.environ.get("OPGEN_SKIP_BUILD", "").lower() not in ("", "0", "false", "off")


def requirements() -> list[str]:
    # The torch that will run the ops is the one to build against, so none is fetched if it exists.
    return [] if _skips_build() or find_torch() else [TORCH_REQUIREMENT]


def build(manifest: Manifest) -> Path | None:
    if _skips_build():
        return None
    with locked(manifest.root) as lock:
        return compile_project(manifest, lock)


def add(options: dict[str, Any], manifest: Manifest, binary: Path) -> None:
    """Tell setuptools of the binary, so that it packs it and tags the wheel."""

    class CopyBinary(build_ext):
        def build_extension(self, ext: Any) -> None:
            if ext is not extension:
                return super().build_extension(ext)
            target = Path(self.get_ext_fullpath(ext.name))
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(binary, target)

    is_stable = TARGETS[manifest.abi].uses_stable_abi
    extension = setuptools.Extension(f"{manifest.package}.{BINARY}", [], py_limited_api=is_stable)
    options["ext_modules"] = [*options.get("ext_modules", []), extension]
    options["cmdclass"] = {**options.get("cmdclass", {}), "build_ext": CopyBinary}
    if is_stable:
        options["options"].setdefault("bdist_wheel", {})["py_limited_api"] = "cp311"
