"""What the build backend does for a project that has a binary."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path
from typing import Any

from opgen.model.targets import TARGETS, TORCH_REQUIREMENT

from .compile import compile_project
from .files import locked
from .manifest import Manifest
from .torch_install import find_torch


def _skips_build() -> bool:
    return os.environ.get("OPGEN_SKIP_BUILD", "").lower() not in ("", "0", "false", "off")


def requirements() -> list[str]:
    if _skips_build():
        return []
    # The torch that will run the ops is the one to build against, so none is fetched if it exists.
    needed = [] if find_torch() else [TORCH_REQUIREMENT]
    return [*needed, "filelock>=3"] if sys.platform == "win32" else needed


def add_binary(distribution: Any, manifest: Manifest) -> None:
    """Do the binary's part of the setuptools command that comes next."""
    if _skips_build():
        return
    command = distribution.commands[-1]
    if not TARGETS[manifest.abi].uses_stable_abi:
        _require_torch(distribution, [] if command == "sdist" else _torch_of_this_build())
    if any(one.name == manifest.module for one in distribution.ext_modules or ()):
        return  # the project's setup.py builds it
    if command == "bdist_wheel":
        _add_to_wheel(distribution, manifest, _build(manifest))
    elif command == "editable_wheel":  # whose strict mode links only the files that it knows
        distribution.package_data.setdefault(manifest.package, []).append(_build(manifest).name)


def _build(manifest: Manifest) -> Path:
    with locked(manifest.root) as lock:
        return compile_project(manifest, lock)


def _torch_of_this_build() -> list[str]:
    imported, found = sys.modules.get("torch"), find_torch()
    version = imported.__version__ if imported else found and found.version
    return [f"torch=={version.partition('+')[0]}"] if version else []


def _require_torch(distribution: Any, pin: list[str]) -> None:
    """A new list also makes an sdist say that its wheels' requirements may differ from its own."""
    required = [*(distribution.install_requires or ()), *pin]
    distribution.install_requires = distribution.metadata.install_requires = required


def _add_to_wheel(distribution: Any, manifest: Manifest, binary: Path) -> None:
    """The binary goes where setuptools gathers a wheel, so `build_ext` stays the project's own."""
    others_are_stable = all(other.py_limited_api for other in distribution.ext_modules or ())
    if TARGETS[manifest.abi].uses_stable_abi and others_are_stable:
        distribution.get_option_dict("bdist_wheel")["py_limited_api"] = ("opgen", "cp311")
    distribution.has_ext_modules = lambda: True  # which gives the wheel this platform's tag
    command = distribution.get_command_obj("build")
    command.ensure_finalized()
    folder = Path(command.build_lib, *manifest.package.split("."))
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(binary, folder)
