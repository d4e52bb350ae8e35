"""The adapters of all kernels that `build.headers` declare.

They share one file, so that those headers are parsed once, and may define functions. Only the
instances of a template on sizes, and a kernel with a build of its own, have files apart.
"""

from __future__ import annotations

from collections.abc import Iterable

from opgen.emit.cpp import op as cpp_op
from opgen.emit.cpp import text
from opgen.emit.cpp.adapters import Adapter, adapter, instances
from opgen.emit.cpp.expressions import Expressions
from opgen.emit.templating import render
from opgen.model.building import CUDA_CALLS, HOST_CALLS, INSTANCES
from opgen.model.kernels import Kernel
from opgen.model.project import Op, Project

_FOR_NVCC = (".cuh", ".cu", ".cuh>")


def files(project: Project) -> dict[str, str]:
    ops = project.registered_ops
    made = ((op, adapter(project, op, kernel)) for op in ops for kernel in op.cpp_kernels)
    adapters = [(op, one) for op, one in made if one.namespace]
    headers, cuda_headers = project.build["headers"], project.build["cuda_headers"]
    for_cuda = [(op, one) for op, one in adapters if one.kernel.key == "CUDA"]
    found = {}
    # Only nvcc can instantiate a CUDA kernel's template, or read the header that defines it.
    has_template = any(one.kernel.template for _, one in for_cuda)
    if for_cuda and (has_template or any(header.endswith(_FOR_NVCC) for header in cuda_headers)):
        found[CUDA_CALLS] = _source(for_cuda, headers, cuda_headers)
        adapters = [pair for pair in adapters if pair not in for_cuda]
        headers, cuda_headers = tuple(h for h in headers if not h.endswith(_FOR_NVCC)), ()
    if adapters:
        found[HOST_CALLS] = _source(adapters, headers, cuda_headers)
    apart = (instance_files(project, op, kernel) for op in ops for kernel in op.cpp_kernels)
    shared = {f"{project.generated_dir}/{name}": content for name, content in found.items()}
    return shared | {path: content for one in apart for path, content in one.items()}


def instance_files(project: Project, op: Op, kernel: Kernel) -> dict[str, str]:
    headers, cuda_headers = project.build["headers"], project.build["cuda_headers"]
    suffix = "cu" if kernel.key == "CUDA" else "cpp"
    if kernel.key != "CUDA":
        headers, cuda_headers = (
            tuple(h for h in one if not h.endswith(_FOR_NVCC)) for one in (headers, cuda_headers)
        )
    folder = f"{project.generated_dir}/{INSTANCES}"
    return {
        f"{folder}/{op.schema.flat_name}.{one.name.removeprefix('instance_')}.{suffix}": _source(
            [(op, one)], headers, cuda_headers, entry="../opgen/entry.h"
        )
        for one in instances(project, op, kernel)
    }


def _includes(headers: Iterable[str]) -> list[str]:
    return [header if header.startswith("<") else text.string(header) for header in headers]


def _source(
    adapters: list[tuple[Op, Adapter]],
    headers: Iterable[str],
    cuda_headers: Iterable[str],
    entry: str = "opgen/entry.h",
) -> str:
    ops = {one.namespace: op for op, one in adapters}
    sections = [
        _section(op, [one for _, one in adapters if one.namespace == namespace])
        for namespace, op in ops.items()
    ]
    return render(
        "calls.cpp",
        includes=_includes([entry, *headers]),
        cuda_includes=_includes(cuda_headers),
        sections=sections,
    )


def _section(op: Op, adapters: list[Adapter]) -> dict[str, object]:
    cpp = Expressions(op)
    return {
        "namespace": adapters[0].namespace,
        "places": cpp_op.places(cpp, op),
        "variables": [cpp_op.declaration(cpp, op, n) for n in cpp_op.shared_variables(adapters)],
        "adapters": adapters,
    }
