"""Builds a generated project's binary, in place."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from . import explain
from .cuda import choose_cuda
from .files import write_if_changed
from .manifest import BINARY, BuildError, Manifest
from .ninja_file import LINK_LOG, LINKED, write_ninja_file
from .sources import needs_cuda, user_sources
from .toolchain import Toolchain
from .torch_install import REQUIREMENT, find_torch


def compile_project(manifest: Manifest, positions: explain.Positions, lock: int) -> Path:
    """Return the binary. The caller holds the project's lock."""
    torch = find_torch()
    if torch is None:
        raise BuildError(f"torch is not installed. Run `pip install '{REQUIREMENT}'`.")
    sources = user_sources(manifest)
    has_cuda_kernel = any(kernel.key == "CUDA" for kernel in manifest.kernels)
    cuda, why = choose_cuda(torch, has_cuda_kernel or any(map(needs_cuda, sources)))
    print(f"opgen: building {manifest.package} for torch {torch.version}\nopgen: {why}", flush=True)

    target = f"torch-{torch.version}-{sys.implementation.cache_tag}-{manifest.abi}"
    target += "-cuda" if cuda else ""
    folder = manifest.root / "build" / "opgen" / target
    sources = [source for source in sources if cuda or not needs_cuda(source)]
    write_ninja_file(folder, Toolchain(manifest, torch, cuda), sources)
    _run_ninja(folder, manifest, positions, lock)
    link_log = (folder / LINK_LOG).read_text(errors="replace")
    if symbols := explain.undefined_symbols(link_log):
        raise BuildError(explain.explain_undefined(manifest, symbols))

    suffix = ".abi3.so" if manifest.abi == "stable" else EXTENSION_SUFFIXES[0]
    binary = manifest.package_dir / (BINARY + suffix)
    write_if_changed(binary, (folder / LINKED).read_bytes(), mode=0o777)
    return binary


def _find_ninja() -> str:
    # An environment that is not activated has its scripts off PATH.
    search = os.pathsep.join([os.environ.get("PATH", ""), sysconfig.get_path("scripts")])
    if ninja := shutil.which("ninja", path=search):
        return ninja
    raise BuildError("ninja is not installed. Run `pip install ninja`.")


def _jobs() -> int:
    jobs = os.environ.get("MAX_JOBS", "").strip()
    if not jobs:
        return len(os.sched_getaffinity(0))
    if not jobs.isdecimal() or int(jobs) == 0:
        raise BuildError(f"MAX_JOBS is '{jobs}'. Set it to a positive number.")
    return int(jobs)


def _run_ninja(folder: Path, manifest: Manifest, positions: explain.Positions, lock: int) -> None:
    to_root = re.escape(os.path.relpath(manifest.root, folder) + "/")
    output = []
    with subprocess.Popen(
        [_find_ninja(), "-j", str(_jobs())],
        cwd=folder,
        env={**os.environ, "NINJA_STATUS": "[%f/%t] "},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        pass_fds=[lock],
    ) as ninja:
        assert ninja.stdout is not None
        for line in ninja.stdout:
            if not line.startswith("ninja: no work to do"):
                output.append(explain.with_yaml_positions(re.sub(to_root, "", line), positions))
                print(output[-1], end="", flush=True)
    if ninja.returncode != 0:
        raise BuildError(explain.explain_compile_errors(manifest, "".join(output)))
