"""The steps from an ops.yaml to an importable package."""

from __future__ import annotations

import sys
from pathlib import Path

from opgen import writer
from opgen.analysis.project import load_project
from opgen.build.compile import compile_project
from opgen.build.files import locked
from opgen.build.manifest import read_manifest
from opgen.emit.project import Output, emit
from opgen.model.project import Project
from opgen.summary import compiler_hint
from opgen.torch_names import verify_calls


def root_of(spec: Path) -> Path:
    return spec.parent.resolve()


def load(spec: Path, abi: str | None) -> Project:
    project = load_project(spec, abi)
    for warning in project.warnings:
        print(warning, file=sys.stderr)
    return project


def stale_files(spec: Path, abi: str | None) -> writer.Changes:
    return writer.find_changes(root_of(spec), emit(load(spec, abi)))


def generate(spec: Path, abi: str | None) -> writer.Changes:
    output = emit(load(spec, abi))
    with locked(root_of(spec)):
        return _write(root_of(spec), output)


def build(spec: Path, abi: str | None) -> Path:
    """Return the binary, or the package if it has none."""
    project, root = load(spec, abi), root_of(spec)
    verify_calls(project, spec)
    if hint := compiler_hint(project):
        print(f"opgen: {hint}")
    with locked(root) as lock:
        changes = _write(root, emit(project))
        for path in changes.created:
            print(f"opgen: created {path}")
        if changes.written:
            print(f"opgen: generated files: {len(changes.written)} written")
        manifest = read_manifest(root, project.generated_dir)
        assert manifest is not None
        return (
            compile_project(manifest, lock) if project.target.has_binary else manifest.package_dir
        )


def _write(root: Path, output: Output) -> writer.Changes:
    changes = writer.find_changes(root, output)
    writer.apply(root, output, changes)
    for path in changes.left:
        message = f"{output.project.file_name} no longer asks for {path}, which is yours"
        print(f"opgen: warning: {message}. Delete it if nothing uses it.", file=sys.stderr)
    return changes
