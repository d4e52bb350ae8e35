"""`opgen test` on a machine with a GPU."""

import re

import pytest

from opgen.verify.conformance.checks import CHECKS
from support.projects import copy_project, opgen, replace_in

pytestmark = pytest.mark.gpu


def test_each_check_finds_its_fault_on_the_gpu(tmp_path_factory):
    folder = copy_project("faults", tmp_path_factory)
    spec = folder / "ops.yaml"
    replace_in(spec, "abi: stable", "abi: python")
    replace_in(spec, "  - func: stub(Tensor x) -> Tensor\n", "")
    spec.write_text(re.sub(r'\{CPU: ("[^"]+")(?!, CUDA)', r"{CUDA: \1", spec.read_text()))
    opgen("generate", cwd=folder)
    ops = [word for op in ("healthy", *CHECKS) for word in ("--op", op)]
    output = opgen("test", *ops, cwd=folder, code=1)
    assert [check for check in CHECKS if f"FAIL {check} {check}: " not in output] == [], output
    assert "FAIL healthy" not in output
