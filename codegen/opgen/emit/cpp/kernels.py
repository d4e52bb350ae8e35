"""The header that declares an op's kernels, and the stubs that start them."""

from __future__ import annotations

import posixpath
from pathlib import Path

from opgen.emit.cpp import text
from opgen.emit.cpp.signatures import Signatures
from opgen.emit.templating import render
from opgen.model.devices import DEVICES
from opgen.model.kernels import Kernel, Origin
from opgen.model.project import Op, Project

_UNFILLED = "kernel yet: fill in"


def declared_kernels(project: Project, op: Op) -> list[Kernel]:
    if not project.has_headers:
        return list(op.cpp_kernels)
    return [kernel for kernel in op.cpp_kernels if kernel.origin is Origin.NAMED_BY_OPGEN]


def header_path(project: Project, op: Op) -> str:
    return f"{project.generated_dir}/kernels/{op.kernel_name}.h"


def stub_path(op: Op, kernel: Kernel) -> str:
    device = DEVICES[kernel.key]
    return f"csrc/{device.type}/{op.schema.flat_name}.{device.stub_suffix}"


def unfilled_stub(op: Op, kernel: Kernel, root: Path) -> str:
    """The kernel's file, if it is absent or still as opgen wrote it."""
    if kernel.origin is not Origin.NAMED_BY_OPGEN:
        return ""
    path = root / stub_path(op, kernel)
    is_written = path.is_file() and _UNFILLED.encode() not in path.read_bytes()
    return "" if is_written else stub_path(op, kernel)


def header(project: Project, op: Op) -> str:
    signatures = Signatures(project, op)
    declarations: list[dict[str, str]] = []
    for kernel in declared_kernels(project, op):
        namespace, _, name = signatures.function(kernel).rpartition("::")
        declaration = {"namespace": namespace, "text": signatures.declaration(kernel, name, ");")}
        if declaration not in declarations:
            declarations.append(declaration)
    return render(
        "kernel.h",
        schema=text.comment(f"{project.namespace}::{op.schema.public}"),
        api=project.kernel_api,
        needs_list=any("c10::List" in declaration["text"] for declaration in declarations),
        guarantees=[text.comment(line) for line in _guarantees(op)],
        declarations=declarations,
    )


def stub(project: Project, op: Op, kernel: Kernel) -> str:
    signatures = Signatures(project, op)
    namespace, _, name = signatures.function(kernel).rpartition("::")
    message = f"{project.qualified_name(op)} has no {kernel.key} {_UNFILLED}"
    return render(
        "stub.cpp",
        header=posixpath.relpath(f"/{header_path(project, op)}", f"/{stub_path(op, kernel)}/.."),
        namespace=namespace,
        signature=signatures.declaration(kernel, name, ") {"),
        task="Fill in the outputs" if op.is_structured else "Write the kernel",
        is_accelerator=DEVICES[kernel.key].type != "cpu",
        message=text.string(f"{message} {stub_path(op, kernel)}"),
    )


def _guarantees(op: Op) -> list[str]:
    lines = []
    for value in op.values.values():
        if entry := op.rules.get(value.name):
            layout = ", contiguous" if op.is_laid_out(value) and not entry.arrangement else ""
            lines.append(f"  {value.name}: {entry.text}{layout}")
    lines += [f"  {name} = {written}" for name, written in op.rules.lets.items()]
    lines += [f"  {name} counts the axes of {of} from 0" for name, of in op.rules.axes.items()]
    lines += [f"  {name} may be on the CPU instead" for name in sorted(op.rules.host_ok)]
    lines += [f"  {name} is one of {', '.join(found)}" for name, found in op.rules.dtypes.items()]
    lines += [f"  {condition.text}" for condition in op.rules.require]
    return ["A kernel's tensors are on one device" + (", and:" if lines else "."), *lines]
