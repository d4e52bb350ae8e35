"""The script that a project's CMakeLists.txt includes."""

from __future__ import annotations

import re

from opgen.emit.templating import render
from opgen.model.building import MSVC_FLAGS, SOURCE_STAMP, KernelBuild, include_dirs
from opgen.model.layout import BINARY, BUILD_FOLDER
from opgen.model.project import Project
from opgen.model.targets import CUDA_MACROS, STABLE_MACRO


def script(project: Project, sources: list[str], own_builds: list[KernelBuild]) -> str:
    folder = project.generated_dir
    return render(
        "sources.cmake",
        project=project,
        text=_text,
        sources=[path.removeprefix(f"{folder}/") for path in sources],
        own_builds=own_builds,
        to_root="/".join(".." for _ in folder.split("/")),
        include_dirs=include_dirs(project.build["include_dirs"], project.has_headers),
        msvc_flags=MSVC_FLAGS,
        cuda_macros=[*CUDA_MACROS, *project.build["cuda_defines"]],
        stable_macro="=".join(STABLE_MACRO),
        stamp=f"{BUILD_FOLDER}/{project.package}/{SOURCE_STAMP}",
        binary=BINARY,
    )


def _text(text: str) -> str:
    """For use between CMake's quotes."""
    return re.sub(r'[\\"$;]', r"\\\g<0>", text)
