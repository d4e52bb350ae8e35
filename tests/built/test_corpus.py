import random

import pytest
import torch

from opgen.spec.analysis.project import read_project
from support.commands import invoke
from support.corpus import native_schemas, spec_of
from support.projects import build_and_import, write


def covering_draw(schemas):
    """Few schemas that between them have every type, as an argument and as a return."""
    ops = read_project(spec_of(schemas, "namespace: corpus").encode()).ops

    def kind(value):
        layers = tuple(type(layer).__name__ for layer in value.layers)
        return value.base, layers, value.is_mutated, bool(value.list_size)

    kinds = {
        text: {kind(a) for a in op.schema.arguments} | {("->", kind(r)) for r in op.schema.returns}
        for text, op in zip(schemas, ops, strict=True)
    }
    pool, missing, drawn = list(schemas), set().union(*kinds.values()), []
    random.Random(0).shuffle(pool)
    while missing:
        drawn.append(max(pool, key=lambda text: len(kinds[text] & missing)))
        missing -= kinds[drawn[-1]]
    return drawn


@pytest.mark.parametrize(("api", "abi"), [("aten", "native"), ("stable", "stable")])
def test_every_type_compiles_and_registers_unchanged(tmp_path, quick_build, api, abi):
    schemas = native_schemas()
    if api == "stable":
        schemas = [s for s in schemas if "Scalar" not in s.replace("ScalarType", "")]
        schemas = [s for s in schemas if "Generator" not in s]
    drawn = covering_draw(schemas)
    header = f"namespace: corpus_{api}\nkernel_api: {api}\nabi: {abi}\nbuild: {{exclude: csrc/cpu}}"
    invoke(write(tmp_path, {"ops.yaml": spec_of(drawn, header)}), "generate")
    # As one file, the stubs parse torch's headers once.
    stubs = [f'#include "cpu/{path.name}"\n' for path in sorted(tmp_path.glob("csrc/cpu/*.cpp"))]
    write(tmp_path, {"csrc/stubs.cpp": "".join(stubs)})
    build_and_import(tmp_path, f"corpus_{api}", quick_build)
    for text in drawn:
        expected = torch._C.parse_schema(f"corpus_{api}::{text}")
        assert str(torch._C._get_schema(expected.name, expected.overload_name)) == str(expected)
