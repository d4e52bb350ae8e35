"""Decides which kernels with `archs`, `sources` or `nvcc_flags` a build has, and their flags."""

from __future__ import annotations

from dataclasses import dataclass

from .architectures import gencode_flags, serves_a_gpu_of, without_architectures
from .cuda import Cuda
from .manifest import BuildError, Manifest
from .programs import nvcc_flags, words_in
from .sources import own_sources


@dataclass(frozen=True)
class OwnFiles:
    macro: str
    sources: list[str]
    nvcc_flags: list[str]  # in place of the build's architectures, and of the user's flags


def usual_nvcc_flags(manifest: Manifest, cuda: Cuda) -> list[str]:
    """For the files that no kernel has as its own."""
    return [*cuda.architecture_flags, *nvcc_flags(manifest)]


def plan_kernel_builds(manifest: Manifest, cuda: Cuda | None) -> list[OwnFiles]:
    """This says which kernels are left out. A file that two of them name is compiled once."""
    if cuda is None:
        return []
    usual = usual_nvcc_flags(manifest, cuda)
    planned = []
    owners: dict[str, tuple[str, list[str]]] = {}
    for kernel in manifest.own_builds:
        if kernel.archs and not serves_a_gpu_of(kernel.archs, usual):
            why = f"this build is for no GPU that runs {' or '.join(kernel.archs)}"
            print(f"opgen: {kernel.label} is left out: {why}", flush=True)
            continue
        own = [*gencode_flags(";".join(kernel.archs)), *without_architectures(usual)]
        flags = [*(own if kernel.archs else usual), *words_in(kernel.nvcc_flags)]
        sources = list(kernel.generated)
        for source in own_sources(manifest, kernel):
            first, its_flags = owners.setdefault(source, (kernel.label, flags))
            if its_flags != flags:
                differ = f"{first} and {kernel.label}, whose `archs` or `nvcc_flags` differ"
                raise BuildError(f"{manifest.spec_file}: {source} is a source of both {differ}.")
            sources += [source] if first == kernel.label else []
        planned.append(OwnFiles(kernel.macro, sources, flags))
    return planned
