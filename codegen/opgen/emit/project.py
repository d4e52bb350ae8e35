"""Every file that opgen makes for a project."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass

from opgen.emit import cmake, manifest
from opgen.emit.cpp import calls, kernels
from opgen.emit.cpp import op as cpp_op
from opgen.emit.cpp import runtime as cpp_runtime
from opgen.emit.python import late_imports, registrations, torchscript, wrappers
from opgen.emit.templating import MARK, module_copies, render
from opgen.model.kernels import Origin
from opgen.model.layout import MANIFEST
from opgen.model.project import Project
from opgen.model.targets import OLDEST_TORCH
from opgen.spec import keys

_UNKNOWN = "<checksum>"  # in place of the checksum of the files that hold it


@dataclass(frozen=True)
class Output:
    """Text by path, relative to the project."""

    project: Project
    folders: tuple[str, ...]  # that opgen owns
    generated: dict[str, str]
    stubs: dict[str, str]  # written once, and then the user's


def emit(project: Project) -> Output:
    files, cpp_checksum, folder = {}, "", project.generated_dir
    backend = ["backend", "hooks", "add_generated", "own_build"]
    if project.target.has_binary:
        files = _cpp_files(project)
        cpp_checksum = _checksum(files)
        oldest = "{}.{}".format(*OLDEST_TORCH) if project.target.uses_stable_abi else ""
        stamp = render("stamp.cpp", checksum=cpp_checksum, oldest_torch=oldest)
        files[f"{folder}/stamp.cpp"] = stamp
        backend.append("extension")

    own_builds = manifest.own_builds(project)
    apart = {path for one in own_builds for path in one.generated}
    sources = [path for path in files if path.endswith((".cpp", ".cu")) and path not in apart]
    if sources:
        files[f"{folder}/sources.cmake"] = cmake.script(project, sources, own_builds)
    for_editors = json.dumps({"$comment": MARK, **keys.json_schema()})
    files[f"{folder}/ops.schema.json"] = f"{for_editors}\n"
    files |= module_copies("build", f"{folder}/backend/opgen_backend", backend)

    package = f"{project.package_dir}/_generated"
    files |= {
        f"{package}/{name}": text for name, text in _python_files(project, cpp_checksum).items()
    }
    files[f"{package}/_ops.py"] = files[f"{package}/_ops.py"].replace(_UNKNOWN, _checksum(files), 1)
    stubs = _stubs(project)
    files[f"{folder}/{MANIFEST}"] = manifest.manifest(project, list(files), sources, stubs)
    files |= {f"{owned}/.gitattributes": render("gitattributes") for owned in (folder, package)}
    return Output(project, (folder, package), files, stubs)


def _checksum(files: dict[str, str]) -> str:
    return hashlib.sha256("\0".join(files.values()).encode()).hexdigest()[:16]


def _cpp_files(project: Project) -> dict[str, str]:
    files = cpp_runtime.files(project)
    for op in project.registered_ops:
        if op.cpp_kernels:
            files[cpp_op.source_path(project, op)] = cpp_op.source(project, op)
        if kernels.declared_kernels(project, op) and not op.variant_of:
            files[kernels.header_path(project, op)] = kernels.header(project, op)
    return files | calls.files(project)


def _python_files(project: Project, cpp_checksum: str) -> dict[str, str]:
    ops, functions = registrations.module(project, _UNKNOWN, cpp_checksum), wrappers.module(project)
    runtime = [*ops.runtime, *wrappers.runtime_modules(project)]
    runtime += [f"integrations.{own}" for _, own in late_imports.extensions(project)]
    return module_copies("runtime/python", "_runtime", runtime) | {
        "__init__.py": functions,
        "_torchscript.py": torchscript.module(project),
        "_ops.py": ops.text,
    }


def _stubs(project: Project) -> dict[str, str]:
    stubs = {
        kernels.stub_path(op, kernel): kernels.stub(project, op, kernel)
        for op in project.ops
        for kernel in op.kernels
        if kernel.origin is Origin.NAMED_BY_OPGEN
    }
    stubs[f"{project.package_dir}/__init__.py"] = render(
        "python/package.py", package=project.package
    )
    for module in ("func", "parallel") if project.types else ():
        stubs[f"{project.package_dir}/{module}.py"] = render(
            "python/typed_module.py", module=module
        )
    return stubs
