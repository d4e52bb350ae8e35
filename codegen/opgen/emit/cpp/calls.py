"""The adapters of all kernels that `build.headers` declare.

They share one file, so that those headers are parsed once, and may define functions.
"""

from __future__ import annotations

from collections.abc import Iterable

from opgen.emit.cpp import op as cpp_op
from opgen.emit.cpp import text
from opgen.emit.cpp.adapters import Adapter, adapter
from opgen.emit.cpp.expressions import Expressions
from opgen.emit.templating import render
from opgen.model.project import Op, Project

_FOR_NVCC = (".cuh", ".cu", ".cuh>")


def files(project: Project) -> dict[str, str]:
    ops = project.registered_ops
    made = ((op, adapter(project, op, kernel)) for op in ops for kernel in op.cpp_kernels)
    adapters = [(op, one) for op, one in made if one.namespace]
    headers, found = list(project.build["headers"]), {}
    # Only nvcc can instantiate a CUDA kernel's template, or read the header that defines it.
    if any(one.kernel.key == "CUDA" and one.kernel.template for _, one in adapters):
        for_cuda = [(op, one) for op, one in adapters if one.kernel.key == "CUDA"]
        found["calls.cu"] = _source(for_cuda, headers)
        adapters = [pair for pair in adapters if pair not in for_cuda]
        headers = [header for header in headers if not header.endswith(_FOR_NVCC)]
    if adapters:
        found["calls.cpp"] = _source(adapters, headers)
    return {f"{project.generated_dir}/{name}": content for name, content in found.items()}


def _includes(headers: Iterable[str]) -> list[str]:
    return [header if header.startswith("<") else text.string(header) for header in headers]


def _source(adapters: list[tuple[Op, Adapter]], headers: list[str]) -> str:
    ops = {one.namespace: op for op, one in adapters}
    sections = [
        {
            "namespace": namespace,
            "places": cpp_op.places(Expressions(op), op),
            "variables": cpp_op.variables(Expressions(op), op),
            "adapters": [one for _, one in adapters if one.namespace == namespace],
        }
        for namespace, op in ops.items()
    ]
    return render("calls.cpp", includes=_includes(["opgen/entry.h", *headers]), sections=sections)
