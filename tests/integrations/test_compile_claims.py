"""What `opgen check` says of torch.compile is what happens."""

import re

import pytest
import torch

from support.commands import invoke
from support.projects import build_and_import, write

# The schema after the op's name, what the kernel returns, and the claim.
OPS = {
    "listed": ("(Tensor! x) -> Tensor[]", "[x + 1]", "no: mutates, and returns Tensor[]"),
    "optional": ("(Tensor! x) -> Tensor?", "x + 1", "no: mutates, and returns Tensor?"),
    "counted": ("(Tensor! x) -> (Tensor, int)", "x + 1, 1", "no: mutates, and returns int"),
    "version": ("() -> int", "13", "no: returns only int"),
    "flag": ("(Tensor x) -> bool", "True", "no: returns only bool"),
    "text": ("(Tensor x) -> str", "'a'", "no: returns only str"),
    "written": ("(Tensor! x) -> Tensor", "x + 1", "yes"),
    "pair": ("(Tensor x) -> (Tensor, int)", "x + 1, 1", "yes"),
    "ratio": ("(Tensor x) -> float", "1.5", "yes"),
    "items": ("(Tensor x) -> Tensor[]", "[x + 1]", "yes"),
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    spec, kernels = ["namespace: compiled_claims", "abi: python", "ops:"], []
    for name, (schema, returned, _) in OPS.items():
        spec.append(f"- func: {name}{schema}")
        spec.append(f"  dispatch: {{CompositeExplicitAutograd: 'compiled_kernels:{name}'}}")
        kernels.append(f"def {name}(x=None):\n    return {returned}")
    files = {"ops.yaml": "\n".join(spec), "python/compiled_kernels.py": "\n".join(kernels)}
    folder = write(tmp_path_factory.mktemp("claims"), files)
    return build_and_import(folder, "compiled_claims", {}), invoke(folder, "check")


@pytest.mark.parametrize("name", OPS)
def test_the_claim_holds(project, name):
    (package, table), (schema, _, claim) = project, OPS[name]
    assert claim in re.split(r"  +", re.search(rf"^{name} .*", table, re.MULTILINE)[0])
    op, count = getattr(package, name), "Tensor" in schema.partition("->")[0]
    torch.compiler.reset()
    compiled = torch.compile(
        lambda x: (x * 2, op(*[x][:count])), fullgraph=True, backend="aot_eager"
    )
    if claim == "yes":
        torch.testing.assert_close(compiled(torch.ones(2))[1], op(torch.ones(2)))
    else:
        with pytest.raises(RuntimeError, match=r"alias annotations|returned non-Tensor"):
            compiled(torch.ones(2))
