"""What a build needs to know of a project, so that it needs neither the YAML nor opgen."""

from __future__ import annotations

import hashlib
import json

from opgen import __version__
from opgen.emit.cpp import kernels
from opgen.emit.cpp.signatures import Signatures
from opgen.emit.templating import MARK
from opgen.model.project import Kernel, Op, Project


def manifest(project: Project, files: list[str], sources: list[str], stubs: dict[str, str]) -> str:
    expected = [_expected(project, op, kernel) for op in project.ops for kernel in op.cpp_kernels]
    options = {key: values for key, values in project.build.items() if values}
    # A released backend reads this right after it regenerates, and refuses new keys at the top.
    more = {
        "opgen_version": __version__,
        "files": files,
        "namespace": project.namespace,
        "include": project.include,
        "python_dir": project.python_dir,
        "generated_dir": project.generated_dir,
        "stubs": {path: stub_checksum(text.encode()) for path, text in stubs.items()},
    }
    content = {
        "note": MARK,
        "spec_file": project.file_name,
        "spec_digest": project.digest,
        "package": project.package,
        "kernel_api": project.kernel_api,
        "abi": project.target.name,
        "options": {**options, "more": more},
        "sources": sources,
        "kernels": expected,
    }
    entries = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in content.items())
    return "{\n" + ",\n".join(entries) + "\n}\n"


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
