"""Builds a generated project's binary, in place."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Mapping
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from opgen.model.layout import BINARY, BUILD_FOLDER, BUILD_RECORD
from opgen.model.targets import TARGETS, TORCH_REQUIREMENT

from . import cache, explain
from .cuda import choose_cuda
from .files import write_if_changed
from .manifest import BuildError, Manifest
from .ninja_file import LIBRARY, LINKED, write_ninja_file
from .programs import core_count, nvcc_flags
from .sources import user_sources
from .toolchain import Toolchain
from .torch_install import find_torch

_STAMP = b"<opgen-stamp "  # in every binary, from stamp.cpp


def check_can_compile(cure: str = "") -> None:
    if sys.platform != "linux":
        raise BuildError(f"C++ kernels build only on Linux, so {cure or 'use `abi: python`'}.")


def compile_project(manifest: Manifest, lock: int) -> Path:
    """Return the binary. The caller holds the project's lock."""
    folder = _build(manifest, lock, LINKED, {})
    suffix = ".abi3.so" if TARGETS[manifest.abi].uses_stable_abi else EXTENSION_SUFFIXES[0]
    binary = manifest.package_dir / (BINARY + suffix)
    write_if_changed(binary, (folder / LINKED).read_bytes(), mode=0o777)
    _record_sources(manifest, folder, binary)
    return binary


def compile_library(manifest: Manifest, lock: int, files: Mapping[str, str]) -> Path:
    """`files` stay out of the generated folder, all of which a user's own build compiles."""
    library = manifest.root / "build" / f"lib{manifest.namespace}.so"
    # Another build, such as CMake's, may give its own library this name.
    if library.is_file() and _STAMP not in library.read_bytes():
        raise BuildError(f"opgen would overwrite {library}, which it did not build. Move it.")
    folder = _build(manifest, lock, LIBRARY, files)
    if python := explain.python_symbols((folder / f"{LIBRARY}.log").read_text(errors="replace")):
        raise BuildError(f"a source needs Python, for {python[0]}. List it in `build.exclude`.")
    write_if_changed(library, (folder / LIBRARY).read_bytes(), mode=0o777)
    return library


def _build(manifest: Manifest, lock: int, output: str, files: Mapping[str, str]) -> Path:
    """Return the folder that holds `output`."""
    check_can_compile()
    torch = find_torch()
    if torch is None:
        raise BuildError(f"torch is not installed. Run `pip install '{TORCH_REQUIREMENT}'`.")
    sources, cuda_sources = user_sources(manifest)
    has_cuda_kernel = any(kernel.key == "CUDA" for kernel in manifest.kernels)
    builds = manifest.root / BUILD_FOLDER / manifest.package
    needs_cuda = has_cuda_kernel or bool(cuda_sources)
    cuda, why = choose_cuda(torch, needs_cuda, nvcc_flags(manifest), builds)
    print(f"opgen: building {manifest.package} for torch {torch.version}\nopgen: {why}", flush=True)

    variant = f"torch-{torch.version}-{sys.implementation.cache_tag}-{manifest.abi}"
    folder = builds / (f"{variant}-cuda" if cuda else variant)
    if cuda:
        sources += cuda_sources
    for name, text in files.items():
        write_if_changed(folder / name, text.encode())
    toolchain = Toolchain(manifest, torch, cuda)
    if toolchain.wants_openmp and not toolchain.openmp:
        lack = f"{toolchain.compiler[-1]} has no OpenMP, so at::parallel_for will use one thread"
        print(f"opgen: warning: {lack}. Install libomp-dev, or its like.", file=sys.stderr)
    write_ninja_file(folder, toolchain, sources, _jobs())
    _run_ninja(folder, manifest, lock, output)
    link_log = (folder / f"{output}.log").read_text(errors="replace")
    if symbols := explain.undefined_symbols(link_log):
        raise BuildError(explain.explain_undefined(manifest, symbols))
    return folder


def _record_sources(manifest: Manifest, folder: Path, binary: Path) -> None:
    """Record each source's checksum, so that an import can tell that one was edited since."""
    root, command = manifest.root, [_find_ninja(), "-t", "deps"]
    listed = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    names = {line.strip() for line in listed.stdout.splitlines() if line.startswith(" ")}
    paths = {(folder / name).resolve() for name in names}
    others = ((root / manifest.generated_dir).resolve(), folder.resolve())
    sources = {
        str(path.relative_to(root.resolve())): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in sorted(paths)
        if path.is_relative_to(root.resolve()) and path.is_file()
        if not any(map(path.is_relative_to, others))
    }
    record = {"binary": [binary.stat().st_mtime_ns, binary.stat().st_size], "sources": sources}
    write_if_changed(folder.parent / BUILD_RECORD, json.dumps(record, indent=2).encode())


def _find_ninja() -> str:
    # An environment that is not activated has its scripts off PATH.
    search = os.pathsep.join([os.environ.get("PATH", ""), sysconfig.get_path("scripts")])
    if ninja := shutil.which("ninja", path=search):
        return ninja
    raise BuildError("ninja is not installed. Run `pip install ninja`.")


def _jobs() -> int:
    jobs = os.environ.get("MAX_JOBS", "").strip()
    if not jobs:
        return core_count()
    if not jobs.isdecimal() or int(jobs) == 0:
        raise BuildError(f"MAX_JOBS is '{jobs}'. Set it to a positive number.")
    return int(jobs)


def _ninja_variables() -> dict[str, str]:
    """The settings that differ between pip and `opgen build`.

    In a command, they would force a rebuild.
    """
    return {
        "NINJA_STATUS": "[%f/%t] ",
        "OPGEN_PYTHON": sys.executable,
        "OPGEN_CACHE_SCRIPT": os.path.abspath(cache.__file__),
        "OPGEN_CACHE_DIR": str(cache.cache_root() or "off"),
    }


def _run_ninja(folder: Path, manifest: Manifest, lock: int, output: str) -> None:
    to_root = os.path.relpath(manifest.root, folder) + "/"
    failures: list[str] = []  # held back, so that their cause can be told first
    has_failed = False
    with subprocess.Popen(
        [_find_ninja(), "-j", str(_jobs()), output],
        cwd=folder,
        env=os.environ | _ninja_variables(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        pass_fds=[lock],
    ) as ninja:
        assert ninja.stdout is not None
        for line in ninja.stdout:
            is_progress = re.match(r"\[\d+/\d+\] ", line)
            has_failed = line.startswith("FAILED: ") or (has_failed and not is_progress)
            if has_failed:
                failures.append(line.replace(to_root, ""))
            elif not line.startswith("ninja: "):
                print(line.replace(to_root, ""), end="", flush=True)
            elif not line.startswith(("ninja: no work to do", "ninja: build stopped: sub")):
                failures.append(line)
    if ninja.returncode != 0:
        raise BuildError(explain.explain_failure(manifest, "".join(failures)))
