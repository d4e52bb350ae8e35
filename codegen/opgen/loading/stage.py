"""A copy of a project in the user's cache. It lasts, so that a load compiles only what changed."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath

from opgen.build.compile import compile_project
from opgen.build.files import write_if_changed
from opgen.build.manifest import Manifest, read_manifest
from opgen.build.sources import COMPILED, HEADERS, distributed_files, user_sources
from opgen.emit.cpp.signatures import Signatures
from opgen.emit.manifest import own_builds
from opgen.emit.project import emit
from opgen.loading.folders import (
    SEAL,
    noticing_a_full_cache,
    sealed,
    stage_folder,
    temporary_folder,
)
from opgen.model.kernels import Origin
from opgen.model.layout import BUILD_FOLDER
from opgen.model.project import Project


def source_files(sources: Mapping[str, str]) -> dict[str, bytes]:
    """Check `sources`, and return their content by path in a project."""
    if not isinstance(sources, Mapping) or not all(isinstance(t, str) for t in sources.values()):
        raise TypeError("sources must map file names to their text, as in {'kernel.cpp': text}")
    files = {}
    for name, text in sources.items():
        path = PurePosixPath(name)
        if path.is_absolute() or any(part.startswith(".") for part in path.parts):
            raise ValueError(f"sources has '{name}'. Give each a plain name, such as kernel.cpp.")
        if path.suffix not in (*COMPILED, *HEADERS):
            raise ValueError(f"sources has '{name}', which must end in .cpp, .cu, .h or .cuh.")
        files[f"csrc/{path.as_posix().removeprefix('csrc/')}"] = text.encode()
    return files


class Stage:
    def __init__(self, project: Project, root: Path | None, files: dict[str, bytes]) -> None:
        """`root` is the user's project, which is only read. `files` go in place of its own."""
        self.root, self.files = root, _cpp_files(project, root) | files
        key = hashlib.sha256(os.fsencode(root or "")).hexdigest()[:8]
        self.folder = stage_folder(f"{project.namespace}-{key}")

    def leave_cache(self) -> None:
        self.folder = temporary_folder(self.folder.name)

    def build(self, project: Project, lock: int) -> Path:
        """Return the package's folder."""
        with noticing_a_full_cache(self.folder), sealed(self.folder):
            return self._build(project, lock)

    def _build(self, project: Project, lock: int) -> Path:
        output = emit(project)
        # A C++ stub would clash with a kernel that is in a file of another name.
        texts = {path: text for path, text in output.stubs.items() if path.endswith(".py")}
        texts |= {name or project.file_name: text for name, text in project.texts.items()}
        files = {path: text.encode() for path, text in texts.items()} | self.files
        files |= {path: text.encode() for path, text in output.generated.items()}
        for path, content in files.items():
            write_if_changed(self.folder / path, content)
        self._remove_all_but(files)
        manifest = read_manifest(self.folder, project.generated_dir)
        assert manifest is not None
        if project.target.has_binary:
            compile_project(_without_unwritten_cuda(project, self._reaching_out(manifest)), lock)
        return manifest.package_dir

    def _remove_all_but(self, files: Mapping[str, bytes]) -> None:
        kept = {self.folder / path for path in (*files, SEAL)}
        for path in list(filter(Path.is_file, self.folder.rglob("*"))):
            if path not in kept and not path.is_relative_to(self.folder / BUILD_FOLDER):
                path.unlink()

    def _reaching_out(self, manifest: Manifest) -> Manifest:
        """Give a full path to each entry of `build` that names something outside the copy."""
        root, options = self.root or Path.cwd(), manifest.options.copy()
        for key in ("sources", "cuda_sources"):
            options[key] = [
                pattern if self.root and not pattern.startswith("..") else str(root / pattern)
                for pattern in options[key]
            ]
        has_headers = manifest.headers and self.root is None
        folders = [*options["include_dirs"], *(["."] if has_headers else [])]
        options["include_dirs"] = options["include_dirs"] + [str(root / one) for one in folders]
        options["library_dirs"] = [str(root / one) for one in options["library_dirs"]]
        return replace(manifest, options=options)


def _cpp_files(project: Project, root: Path | None) -> dict[str, bytes]:
    if root is None or not project.target.has_binary:
        return {}
    options = {key: list(values) for key, values in project.build.items()}
    names = project.file_name, project.digest, project.package, project.kernel_api
    manifest = Manifest(root, *names, "", options, [], [], generated_dir=project.generated_dir)
    manifest = replace(manifest, own_builds=own_builds(project))
    own = (p for p in distributed_files(manifest) if not p.startswith(f"{project.generated_dir}/"))
    return {path: (root / path).read_bytes() for path in own}


def _without_unwritten_cuda(project: Project, manifest: Manifest) -> Manifest:
    """`dispatch` names a CUDA kernel by default. With no source for one, the CPU's will do."""
    if user_sources(manifest)[1]:
        return manifest
    kernels = ((op, k) for op in project.ops for k in op.kernels if k.key == "CUDA")
    named = {
        Signatures(project, op).function(k)
        for op, k in kernels
        if k.origin is Origin.NAMED_BY_OPGEN
    }
    return replace(manifest, kernels=[k for k in manifest.kernels if k.function not in named])
