"""Builds a generated project's binary, in place."""

from __future__ import annotations

import sys
import sysconfig
from collections.abc import Mapping
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from opgen.model.layout import BINARY
from opgen.model.targets import TARGETS, TORCH_REQUIREMENT

from . import explain, ninja_builder, torch_builder
from .files import write_if_changed
from .manifest import BuildError, Manifest
from .ninja_file import LIBRARY, LINKED
from .torch_install import Torch, find_torch

_STAMP = b"<opgen-stamp "  # in every binary, from stamp.cpp


def compile_project(manifest: Manifest, lock: int) -> Path:
    """Return the binary. The caller holds the project's lock."""
    torch, is_stable = _installed_torch(), TARGETS[manifest.abi].uses_stable_abi
    if is_stable and sysconfig.get_config_var("Py_GIL_DISABLED"):
        raise BuildError(
            "`abi: stable` needs Python's limited API, which a free-threaded Python lacks."
            " Build with OPGEN_ABI=native."
        )
    if torch_builder.is_chosen(manifest, torch):
        built = torch_builder.build(manifest, torch)
        name = built.name
    else:
        built = ninja_builder.build(manifest, torch, lock, LINKED, {}) / LINKED
        name = BINARY + (".abi3.so" if is_stable else EXTENSION_SUFFIXES[0])
    binary = manifest.package_dir / name
    write_if_changed(binary, built.read_bytes(), mode=0o777)
    return binary


def compile_library(manifest: Manifest, lock: int, files: Mapping[str, str]) -> Path:
    """`files` stay out of the generated folder, all of which a user's own build compiles."""
    if sys.platform != "linux":
        raise BuildError("--library builds only on Linux.")
    library = manifest.root / "build" / f"lib{manifest.namespace}.so"
    # Another build, such as CMake's, may give its own library this name.
    if library.is_file() and _STAMP not in library.read_bytes():
        raise BuildError(f"opgen would overwrite {library}, which it did not build. Move it.")
    folder = ninja_builder.build(manifest, _installed_torch(), lock, LIBRARY, files)
    if python := explain.python_symbols((folder / f"{LIBRARY}.log").read_text(errors="replace")):
        raise BuildError(f"a source needs Python, for {python[0]}. List it in `build.exclude`.")
    write_if_changed(library, (folder / LIBRARY).read_bytes(), mode=0o777)
    return library


def _installed_torch() -> Torch:
    if torch := find_torch():
        return torch
    raise BuildError(f"torch is not installed. Run `pip install '{TORCH_REQUIREMENT}'`.")
