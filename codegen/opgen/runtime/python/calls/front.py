"""The op that callers see, where the one with the kernels has hidden arguments."""

from dataclasses import replace

from ..loading.library import Library
from ..op import Kernel, Op


def define_front(library: Library, op: Op, schema: str, composite: Kernel) -> Op:
    public = [argument for argument in op.arguments if not argument.is_hidden]
    front = replace(op, inner_name="", arguments=public, is_implicit=True)
    library.define_beside(op, front, schema)
    for key in ("CompositeImplicitAutograd", "FuncTorchBatchedDecomposition", "Batched"):
        library.impl(front, key, composite)
    return front
