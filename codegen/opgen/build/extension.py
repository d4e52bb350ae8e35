"""What the build backend does for a project that has a binary."""

from __future__ import annotations

import os
import shutil
from pathlib import Path
from typing import Any

from opgen.model.targets import TARGETS, TORCH_REQUIREMENT

from .compile import check_can_compile, compile_project
from .files import locked
from .manifest import Manifest
from .sources import distributed_files
from .torch_install import find_torch

__all__ = ["add_to_wheel", "build", "distributed_files", "requirements"]

_IS_OPGEN_ITSELF = __package__ == "opgen.build"
_TOOL_ALONE = "set OPGEN_SKIP_BUILD=1 to install the tool alone"


def _skips_build() -> bool:
    return os.environ.get("OPGEN_SKIP_BUILD", "").lower() not in ("", "0", "false", "off")


def requirements() -> list[str]:
    if _skips_build():
        return []
    check_can_compile(_TOOL_ALONE if _IS_OPGEN_ITSELF else "")
    # The torch that will run the ops is the one to build against, so none is fetched if it exists.
    return [] if find_torch() else [TORCH_REQUIREMENT]


def build(manifest: Manifest) -> Path | None:
    if _skips_build():
        return None
    with locked(manifest.root) as lock:
        return compile_project(manifest, lock)


def add_to_wheel(distribution: Any, manifest: Manifest) -> None:
    """The binary goes where setuptools gathers a wheel, so `build_ext` stays the project's own."""
    binary = build(manifest)
    if binary is None:
        if _IS_OPGEN_ITSELF:  # whose reference library can't be imported without one
            packages = distribution.packages
            distribution.packages = [p for p in packages if not p.startswith(manifest.package)]
        return
    others_are_stable = all(other.py_limited_api for other in distribution.ext_modules or ())
    if TARGETS[manifest.abi].uses_stable_abi and others_are_stable:
        distribution.get_option_dict("bdist_wheel")["py_limited_api"] = ("opgen", "cp311")
    distribution.has_ext_modules = lambda: True  # which gives the wheel this platform's tag
    command = distribution.get_command_obj("build")
    command.ensure_finalized()
    folder = Path(command.build_lib, *manifest.package.split("."))
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(binary, folder)
