"""What a build needs to know of a project, so that it needs neither the YAML nor opgen."""

from __future__ import annotations

import hashlib
import json
from dataclasses import asdict

from opgen import __version__
from opgen.emit.cpp import adapters, calls, kernels
from opgen.emit.cpp.signatures import Signatures
from opgen.emit.templating import MARK
from opgen.model.building import KernelBuild
from opgen.model.kernels import Kernel
from opgen.model.project import Op, Project


def manifest(project: Project, files: list[str], sources: list[str], stubs: dict[str, str]) -> str:
    expected = [_expected(project, op, kernel) for op in project.ops for kernel in op.cpp_kernels]
    # A project's backend reads this right after it regenerates, so an older release's backend may.
    # That of 0.2.0 skips a new key at the top, but not one in `kernels`.
    content = {
        "note": MARK,
        "opgen_version": __version__,
        "spec_file": project.file_name,
        "spec_digest": project.digest,
        "include": project.include,
        "namespace": project.namespace,
        "package": project.package,
        "python_dir": project.python_dir,
        "generated_dir": project.generated_dir,
        "kernel_api": project.kernel_api,
        "abi": project.target.name,
        "options": {key: values for key, values in project.build.items() if values},
        "sources": sources,
        "kernels": expected,
        **({"own_builds": list(map(asdict, apart))} if (apart := own_builds(project)) else {}),
        "files": files,
        "stubs": {path: stub_checksum(text.encode()) for path, text in stubs.items()},
    }
    entries = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in content.items())
    return "{\n" + ",\n".join(entries) + "\n}\n"


def own_builds(project: Project) -> list[KernelBuild]:
    return [
        KernelBuild(
            f"the kernel {kernel.name} of {project.qualified_name(op)}",
            adapters.macro_of(op, kernel),
            generated=list(calls.instance_files(project, op, kernel)),
            **asdict(kernel.own_build),
        )
        for op in project.ops
        for kernel in op.kernels
        if kernel.own_build
    ]


def stub_checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _expected(project: Project, op: Op, kernel: Kernel) -> dict[str, str]:
    signatures = Signatures(project, op)
    is_declared = kernel in kernels.declared_kernels(project, op)
    return {
        "op": project.qualified_name(op),
        "key": kernel.key,
        "function": signatures.function(kernel),
        "signature": signatures.declaration(kernel, signatures.function(kernel)),
        "header": kernels.header_path(project, op) if is_declared else "",
    }
