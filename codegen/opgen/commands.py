"""The steps from an ops.yaml to an importable package."""

from __future__ import annotations

from pathlib import Path

from opgen import writer
from opgen.analysis.project import load_project
from opgen.build.compile import compile_project
from opgen.build.files import locked
from opgen.build.manifest import read_manifest
from opgen.emit.cpp.formulas import label
from opgen.emit.project import Output, emit
from opgen.model.project import Project


def root_of(spec: Path) -> Path:
    return spec.parent.resolve()


def stale_files(spec: Path, abi: str | None) -> writer.Changes:
    return writer.find_changes(root_of(spec), emit(load_project(spec, abi)))


def generate(spec: Path, abi: str | None) -> writer.Changes:
    output = emit(load_project(spec, abi))
    with locked(root_of(spec)):
        return _write(root_of(spec), output)


def build(spec: Path, abi: str | None) -> Path:
    """Return the binary."""
    project, root = load_project(spec, abi), root_of(spec)
    with locked(root) as lock:
        for path in _write(root, emit(project)).created:
            print(f"opgen: created {path}")
        manifest = read_manifest(root)
        assert manifest is not None
        return compile_project(manifest, lambda: formula_positions(spec, project), lock)


def formula_positions(spec: Path, project: Project) -> dict[str, str]:
    return {
        label(project, op, formula): f"{spec}:{formula.position.line}:{formula.position.column}"
        for op in project.ops
        for formula in op.autograd.formulas
    }


def _write(root: Path, output: Output) -> writer.Changes:
    changes = writer.find_changes(root, output)
    writer.apply(root, output, changes)
    return changes
