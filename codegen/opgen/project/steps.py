"""The steps from an ops.yaml to an importable package."""

from __future__ import annotations

import sys
from dataclasses import replace
from pathlib import Path

from opgen import __version__
from opgen.build.compile import compile_library, compile_project
from opgen.build.files import has_content, locked, write_if_changed
from opgen.build.manifest import BuildError, Manifest, read_manifest
from opgen.emit.cpp import library
from opgen.emit.project import Output, emit
from opgen.model.building import BOOTSTRAP
from opgen.model.layout import BUILD_FOLDER
from opgen.model.project import Project
from opgen.model.targets import TARGETS
from opgen.project import writer
from opgen.project.freshness import state_of_generation
from opgen.project.headers import with_headers_expanded
from opgen.project.torch_names import verify_calls
from opgen.spec.analysis.project import load_project


def root_of(spec: Path) -> Path:
    return spec.parent.resolve()


def load(spec: Path, abi: str | None) -> Project:
    project = load_project(spec, abi)
    for warning in project.warnings:
        print(warning, file=sys.stderr)
    return with_headers_expanded(project, root_of(spec))


def _load_to_generate(spec: Path, abi: str | None) -> Project:
    project = load(spec, abi)
    if project.existing and not project.ops:
        raise BuildError(
            "every op is `existing`, so there is nothing to generate or build."
            " `opgen test` and `opgen bench` run them as they are."
        )
    return project


def stale_files(spec: Path, abi: str | None) -> writer.Changes:
    return writer.find_changes(root_of(spec), emit(_load_to_generate(spec, abi)))


def has_current_output(spec: Path, abi: str | None) -> bool:
    """Whether any version of opgen has generated the files for the YAML as it is."""
    manifest = read_manifest(root_of(spec), load_project(spec, abi).generated_dir)
    return manifest is not None and manifest.is_current(abi or "")


def generate(spec: Path, abi: str | None, force: bool = False) -> writer.Changes:
    return write(root_of(spec), _load_to_generate(spec, abi), force)


def write(root: Path, project: Project, force: bool = False) -> writer.Changes:
    output = emit(project)
    with locked(root):
        return _write(root, output, force)


def build(spec: Path, abi: str | None) -> Path:
    """Return the binary, or the package if it has none."""
    project, root = _load_to_generate(spec, abi), root_of(spec)
    verify_calls(project, spec)
    if hint := compiler_hint(project):
        print(f"opgen: {hint}")
    with locked(root) as lock:
        manifest = _generate_for_build(root, project)
        return (
            compile_project(manifest, lock) if project.target.has_binary else manifest.package_dir
        )


def compiler_hint(project: Project) -> str:
    if not project.target.has_binary or any(op.cpp_kernels for op in project.ops):
        return ""
    return "no kernel is in C++: with `abi: python`, nothing needs compiling"


def _generate_for_build(root: Path, project: Project) -> Manifest:
    manifest = read_manifest(root, project.generated_dir)
    if manifest and (theirs := manifest.opgen_version) != __version__ and _is_vendored(root):
        print(f"opgen: the generated files are from opgen {theirs}, and this is {__version__}")
        if manifest.is_current(project.target.name):
            print("opgen: they are built as they are. `opgen generate` replaces them.")
            return manifest
    record = root / BUILD_FOLDER / project.package / "generated.txt"
    keeps_record = project.target.has_binary  # others have no build folder
    if keeps_record and manifest and has_content(record, state_of_generation(manifest, project)):
        return manifest
    changes = _write(root, emit(project))
    manifest = read_manifest(root, project.generated_dir)
    assert manifest is not None
    if keeps_record:
        write_if_changed(record, state_of_generation(manifest, project))
    for path in changes.created:
        print(f"opgen: created {path}")
    if changes.written:
        print(f"opgen: generated files: {len(changes.written)} written")
    return manifest


def _is_vendored(root: Path) -> bool:
    """Whether the generated files may be committed, and so are not to be replaced in passing."""
    return not (root / BOOTSTRAP).is_file()


def check_is_own_output(root: Path, project: Project) -> None:
    """Raise if another version generated the files. Some commands use their internals."""
    manifest = read_manifest(root, project.generated_dir)
    if manifest and (theirs := manifest.opgen_version) != __version__:
        raise BuildError(
            f"the generated files are from opgen {theirs}, and this is {__version__}."
            f" Use opgen {theirs}, or run `opgen generate` and build again."
        )


def build_library(spec: Path, abi: str | None) -> Path:
    """Build the library for libtorch. Call `build` first, since the two share object files."""
    root = root_of(spec)
    project = with_headers_expanded(load_project(spec, abi), root)
    if not library.library_ops(project):
        raise BuildError("--library holds only C++ kernels, and this build has none.")
    check_is_own_output(root, project)
    with locked(root) as lock:
        if not project.target.has_fast_path:  # a stable binary leaves part of each call to Python
            folder = f"{BUILD_FOLDER}/{project.package}/library"
            project = replace(project, target=TARGETS["native"], generated_dir=folder)
            for path, text in emit(project).generated.items():
                if path.startswith(f"{folder}/"):
                    write_if_changed(root / path, text.encode())
        manifest = read_manifest(root, project.generated_dir)
        assert manifest is not None
        built = compile_library(manifest, lock, library.files(project))
    if left_out := [op.schema.full_name for op in project.ops if not op.cpp_kernels]:
        print(f"opgen: the library lacks the ops with no C++ kernel: {', '.join(left_out)}")
    return built


def _write(root: Path, output: Output, force: bool = False) -> writer.Changes:
    changes = writer.find_changes(root, output)
    if not force and _is_vendored(root):
        writer.check_is_no_downgrade(root, changes, output.project.file_name)
    writer.apply(root, output, changes)
    for path in changes.left:
        message = f"{output.project.file_name} no longer asks for {path}, which is yours"
        print(f"opgen: warning: {message}. Delete it if nothing uses it.", file=sys.stderr)
    if changes.unlisted:
        message = f"no manifest lists these, so they stay: {writer.named(changes.unlisted)}"
        print(f"opgen: warning: {message}. Move or delete them.", file=sys.stderr)
    return changes
