"""Tells a project's own setup.py or CMake what to compile."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from opgen.model.building import MSVC_FLAGS, SOURCE_STAMP, include_dirs
from opgen.model.targets import STABLE_MACRO, TARGETS

from .architectures import gencode_flags
from .current import current_manifest
from .files import locked
from .manifest import BuildError, Manifest
from .programs import words_in
from .source_stamp import write_source_stamp
from .sources import code_files, own_sources, sdist_files, user_sources

Macro = tuple[str, str | None]


@dataclass(frozen=True)
class OwnKernel:
    """A kernel that is in the binary only if you compile its sources, and define its macro."""

    macro: str
    sources: list[str]
    nvcc_flags: list[str]  # with those for its `archs`


@dataclass(frozen=True)
class Generated:
    """Arguments for a `CppExtension` or a `CUDAExtension`. Files are relative to this folder."""

    module: str
    sources: list[str]  # that opgen wrote
    cuda_sources: list[str]
    kernels: list[str]  # your own sources, as ops.yaml gives them
    cuda_kernels: list[str]
    include_dirs: list[str]
    define_macros: list[Macro]
    cuda_macros: list[Macro]
    cxx_flags: list[str]
    nvcc_flags: list[str]
    depends: list[str]  # all that an sdist must hold
    py_limited_api: bool
    own_kernels: list[OwnKernel]


def describe(spec: str | Path, generated_dir: str) -> Generated:
    try:
        manifest = current_manifest(Path(spec).parent.resolve(), generated_dir)
        if manifest.spec_file != Path(spec).name:
            raise BuildError(f"{generated_dir} is for {manifest.spec_file}, and not for {spec}.")
        return arguments_for(manifest, [_stamp(manifest)] if manifest.sources else [])
    except BuildError as error:
        raise SystemExit(f"opgen: error: {error}") from None


def arguments_for(manifest: Manifest, stamps: Iterable[Path]) -> Generated:
    def near(paths: Iterable[str | Path]) -> list[str]:
        return [Path(os.path.relpath(manifest.root / path)).as_posix() for path in paths]

    kernels, cuda_kernels = user_sources(manifest) if manifest.sources else ([], [])
    is_stable = TARGETS[manifest.abi].uses_stable_abi
    folders = include_dirs(manifest.options["include_dirs"], bool(manifest.headers))
    return Generated(
        module=manifest.module,
        sources=near([*(path for path in manifest.sources if path.endswith(".cpp")), *stamps]),
        cuda_sources=near(path for path in manifest.sources if path.endswith(".cu")),
        kernels=near(kernels),
        cuda_kernels=near(cuda_kernels),
        include_dirs=[str(manifest.root / folder) for folder in folders],
        define_macros=[STABLE_MACRO] if is_stable else [],
        cuda_macros=list(map(_macro, manifest.cuda_macros)),
        cxx_flags=["/std:c++20", *MSVC_FLAGS] if sys.platform == "win32" else ["-std=c++20"],
        nvcc_flags=["-std=c++20"],
        depends=near(sdist_files(manifest)),
        py_limited_api=is_stable,
        own_kernels=[
            OwnKernel(
                one.macro,
                near([*one.generated, *own_sources(manifest, one)]),
                [*gencode_flags(";".join(one.archs)), *words_in(one.nvcc_flags)],
            )
            for one in manifest.own_builds
        ],
    )


def _macro(definition: str) -> Macro:
    name, has_value, value = definition.partition("=")
    return name, value if has_value else None


def _stamp(manifest: Manifest) -> Path:
    with locked(manifest.root):
        return write_source_stamp(manifest.build_dir / SOURCE_STAMP, manifest, code_files(manifest))


if __name__ == "__main__":  # for CMake, before each build
    describe(*sys.argv[1:])
