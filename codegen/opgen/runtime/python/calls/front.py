"""The op that callers see, where the one with the kernels has hidden arguments."""

from dataclasses import replace

from ..loading.library import Library
from ..op import Kernel, Op

_SHARED_TAGS = ("pt2_compliant_tag", "nondeterministic_seeded", "dynamic_output_shape")


def define_front(library: Library, op: Op, schema: str, composite: Kernel) -> Op:
    public = [argument for argument in op.arguments if not argument.is_hidden]
    front = replace(op, inner_name="", arguments=public, is_implicit=True)
    library.define(
        front, schema, [tag.name for tag in op.overload.tags if tag.name in _SHARED_TAGS]
    )
    for key in ("CompositeImplicitAutograd", "FuncTorchBatchedDecomposition", "Batched"):
        library.impl(front, key, composite)
    return front
