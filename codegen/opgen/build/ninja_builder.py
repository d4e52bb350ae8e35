"""opgen's own builder, for Linux: it plans the build, and runs ninja."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from opgen.model.building import SOURCE_STAMP

from . import cache, explain
from .cuda import choose_cuda
from .files import write_if_changed
from .kernel_builds import plan_kernel_builds
from .manifest import BuildError, Manifest
from .ninja_file import COMPILED, write_ninja_file
from .programs import find_ninja, job_count
from .source_stamp import write_source_stamp
from .sources import user_sources
from .toolchain import Toolchain
from .torch_install import Torch


def build(
    manifest: Manifest, torch: Torch, lock: int, output: str, files: Mapping[str, str]
) -> Path:
    """Return the folder that holds `output`."""
    sources, cuda_sources = user_sources(manifest)
    cuda, why = choose_cuda(manifest, torch)
    print(f"opgen: building {manifest.package} for torch {torch.version}\nopgen: {why}", flush=True)

    folder = manifest.variant_dir(torch.version, "cuda" if cuda else "")
    if cuda:
        sources += cuda_sources
    for name, text in files.items():
        write_if_changed(folder / name, text.encode())
    toolchain = Toolchain(manifest, torch, cuda, plan_kernel_builds(manifest, cuda))
    if toolchain.wants_openmp and not toolchain.openmp:
        lack = f"{toolchain.compiler[-1]} has no OpenMP, so at::parallel_for will use one thread"
        print(f"opgen: warning: {lack}. Install libomp-dev, or its like.", file=sys.stderr)
    write_ninja_file(folder, toolchain, sources, job_count())
    cache.forget_lost_headers(folder)
    # Only a compile tells which headers it reads. The second run takes in any edit made meanwhile.
    _run_ninja(folder, manifest, lock, COMPILED)
    write_source_stamp(folder / SOURCE_STAMP, manifest, _compiled_files(manifest, folder))
    _run_ninja(folder, manifest, lock, output)
    link_log = (folder / f"{output}.log").read_text(errors="replace")
    if symbols := explain.undefined_symbols(link_log):
        raise BuildError(explain.explain_undefined(manifest, symbols))
    return folder


def _compiled_files(manifest: Manifest, folder: Path) -> list[str]:
    """The user's sources and headers that the build in `folder` has read."""
    root, command = manifest.root.resolve(), [find_ninja(), "-t", "deps"]
    listed = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    names = {line.strip() for line in listed.stdout.splitlines() if line.startswith(" ")}
    others = ((root / manifest.generated_dir).resolve(), folder.resolve())
    return [
        str(path.relative_to(root))
        for path in {(folder / name).resolve() for name in names}
        if path.is_relative_to(root) and path.is_file()
        if not any(map(path.is_relative_to, others))
    ]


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
        [find_ninja(), "-j", str(job_count()), output],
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
