"""What a build needs to know of a project, so that it needs neither the YAML nor opgen."""

from __future__ import annotations

import json

from opgen.emit.cpp import kernels
from opgen.emit.cpp.signatures import Signatures
from opgen.emit.templating import MARK
from opgen.model.project import Kernel, Op, Project


def manifest(project: Project, sources: list[str]) -> str:
    expected = [_expected(project, op, kernel) for op in project.ops for kernel in op.cpp_kernels]
    content = {
        "note": MARK,
        "spec_file": project.file_name,
        "spec_digest": project.digest,
        "package": project.package,
        "kernel_api": project.kernel_api,
        "abi": project.target.name,
        "options": dict(project.build),
        "sources": sources,
        "kernels": expected,
    }
    return json.dumps(content, indent=2) + "\n"


def _expected(project: Project, op: Op, kernel: Kernel) -> dict[str, str]:
    signatures = Signatures(project, op)
    is_declared = kernel in kernels.declared_kernels(project, op)
    return {
        "op": project.qualified_name(op),
        "key": kernel.key,
        "function": signatures.function(kernel),
        "signature": signatures.declaration(signatures.function(kernel)),
        "header": kernels.header_path(op) if is_declared else "",
    }
