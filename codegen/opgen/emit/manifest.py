"""What a build needs to know of a project, so that it needs neither the YAML nor opgen."""

from __future__ import annotations

import json

from opgen.emit.cpp import kernels
from opgen.emit.cpp.signatures import Signatures
from opgen.emit.templating import MARK
from opgen.model.project import Project


def manifest(project: Project, sources: list[str]) -> str:
    expected = [
        {
            "op": project.qualified_name(op),
            "key": kernel.key,
            "function": (function := Signatures(project, op).function(kernel)),
            "signature": Signatures(project, op).declaration(function),
            "header": kernels.header_path(op) * (kernel in kernels.declared_kernels(project, op)),
        }
        for op in project.ops
        for kernel in kernels.cpp_kernels(op)
    ]
    content = {
        "note": MARK,
        "spec_file": project.file_name,
        "spec_digest": project.digest,
        "package": project.package,
        "kernel_api": project.kernel_api,
        "abi": project.abi,
        "options": dict(project.build),
        "sources": sources,
        "kernels": expected,
    }
    return json.dumps(content, indent=2) + "\n"
