"""Every file that opgen makes for a project."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass

from opgen import keys
from opgen.build.manifest import GENERATED, MANIFEST
from opgen.build.torch_install import OLDEST
from opgen.emit import manifest
from opgen.emit.cpp import kernels
from opgen.emit.cpp import op as cpp_op
from opgen.emit.python import descriptions, wrappers
from opgen.emit.templating import MARK, copies, render
from opgen.model.project import Origin, Project

BACKEND = f"{GENERATED}/backend/opgen_backend"


@dataclass(frozen=True)
class Output:
    """Text by path, relative to the project."""

    abi: str
    folders: tuple[str, ...]  # that opgen owns
    generated: dict[str, str]
    stubs: dict[str, str]  # written once, and then the user's


def emit(project: Project) -> Output:
    files = _cpp_files(project)
    checksum = hashlib.sha256("\0".join(files.values()).encode()).hexdigest()[:16]
    oldest = "{}.{}".format(*OLDEST) if project.abi == "stable" else ""
    files[f"{GENERATED}/stamp.cpp"] = render("stamp.cpp", checksum=checksum, oldest_torch=oldest)

    sources = [path for path in files if path.endswith(".cpp")]
    within = [path.removeprefix(f"{GENERATED}/") for path in sources]
    files[f"{GENERATED}/sources.cmake"] = render("sources.cmake", sources=within)
    files[f"{GENERATED}/ops.schema.json"] = (
        json.dumps({"$comment": MARK, **keys.json_schema()}, indent=2) + "\n"
    )
    files |= copies("build", BACKEND, "*.py") | copies("runtime/python", BACKEND, "spec_file.py")

    package = f"{project.package_dir}/_generated"
    files |= copies("runtime/python", f"{package}/_runtime", "*.py")
    if project.abi == "stable":
        files |= copies("runtime/python/stable", f"{package}/_runtime/stable", "*.py")
    if project.types:
        files |= copies("runtime/python/typed", f"{package}/_runtime/typed", "*.py")
    files[f"{package}/_ops.py"] = descriptions.module(project, checksum)
    files[f"{package}/__init__.py"] = wrappers.module(project)
    # Last, so that a manifest which is current vouches for every other file.
    files[MANIFEST] = manifest.manifest(project, sources)
    return Output(project.abi, (GENERATED, package), files, _stubs(project))


def _cpp_files(project: Project) -> dict[str, str]:
    runtime = f"{GENERATED}/opgen"
    files = copies("runtime/cpp/common", runtime) | copies(f"runtime/cpp/{project.abi}", runtime)
    files |= copies("runtime/cpp/kernel_api", runtime, f"{project.kernel_api}_kernel.h")
    for op in project.ops:
        if project.abi == "native" or kernels.cpp_kernels(op):
            files[cpp_op.source_path(op)] = cpp_op.source(project, op)
        if kernels.declared_kernels(project, op):
            files[kernels.header_path(op)] = kernels.header(project, op)
    return files


def _stubs(project: Project) -> dict[str, str]:
    stubs = {
        kernels.stub_path(op, kernel): kernels.stub(project, op, kernel)
        for op in project.ops
        for kernel in op.kernels
        if kernel.origin is Origin.NAMED_BY_OPGEN
    }
    stubs[f"{project.package_dir}/__init__.py"] = render("package.py", package=project.package)
    for module in ("func", "parallel") if project.types else ():
        stubs[f"{project.package_dir}/{module}.py"] = render("typed_module.py", module=module)
    return stubs
