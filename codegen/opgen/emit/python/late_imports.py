"""What a package imports only once it is used."""

from __future__ import annotations

from opgen.emit.python import text
from opgen.model.layout import BINARY
from opgen.model.project import Project

_ONNX_TRANSLATIONS = "torch.onnx._internal.exporter._torchlib.ops"  # which an export imports
_UNCHECKED = "# type: ignore[import, attr-defined, unused-ignore]"


def extensions(project: Project) -> list[tuple[str, str]]:
    """Each module of torch that the project extends, with the runtime's module that does it."""
    ops = [op for op in project.registered_ops if not op.is_implicit]
    is_sharded = any(op.shardable for op in ops)
    is_needed = {
        ("torch.distributed.tensor", "sharding" if is_sharded else "dtensor"): any(
            op.schema.tensor_arguments for op in ops
        ),
        ("torch.onnx", "onnx_export"): any(op.onnx or op.schema.mutated for op in project.ops),
        (_ONNX_TRANSLATIONS, "onnx_missing"): bool(ops),
        ("torch.utils.flop_counter", "flops"): any(op.flops for op in ops),
    }
    return [pair for pair, holds in is_needed.items() if holds]


def statements(project: Project) -> list[str]:
    own = [name for _, name in extensions(project)]
    lines = ["from . import _torchscript"]
    lines += [f"from ._runtime.integrations import {', '.join(own)}"] if own else []
    lines += [f"from .. import {BINARY}  {_UNCHECKED}"] if project.target.has_binary else []
    return lines + [f"import {module}  {_UNCHECKED}" for module in _modules(project)]


def _modules(project: Project) -> list[str]:
    """The modules that ops.yaml names for use at run time, if a statement can name them."""
    targets = (target for op in project.ops for target in op.python_functions)
    modules = {target.partition(":")[0] for target in targets} - {"__main__", "torch"}
    return sorted(m for m in modules if all(text.identifier(p) == p for p in m.split(".")))
