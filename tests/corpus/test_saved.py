"""A saved failure fails for the fault, with torch and the op alone."""

import re

import pytest
import torch

from corpus.registry import FAULTS
from opgen import testing
from opgen.verify.conformance.checker import Checker
from opgen.verify.conformance.checks import CHECKS
from opgen.verify.sampling.selection import Selection
from opgen.verify.sampling.worker import load_subject

# What only statistics, the random state, a layout's padding or several calls together show.
ONLY_BY_OPGEN = re.compile(
    "over 400 seeds|draws random numbers|writes outside|each index|`batchable`"
)


@pytest.mark.parametrize("op", [op for op, check in FAULTS.items() if CHECKS[check].can_be_saved])
def test_it_fails_as_the_check_did(corpus_spec, op):
    subject = load_subject(corpus_spec, testing.load_project(corpus_spec), op)
    outcome = Checker(subject, Selection(), saves=True).run(FAULTS[op])
    if not outcome.script:
        assert ONLY_BY_OPGEN.search(outcome.message)
        return
    code = compile(outcome.script, "saved.py", "exec")
    assert "opgen" not in code.co_names
    named = re.match(r"(\w+Error): ", outcome.message)
    try:
        with pytest.raises(Exception) as caught:
            exec(code, {})
    finally:
        torch.use_deterministic_algorithms(False)
    assert type(caught.value).__name__ == (named[1] if named else "AssertionError"), outcome.script


@pytest.mark.parametrize(
    ("op", "module", "cure"),
    [
        ("past_column_32", "wrong_values", lambda x: 2 * x),
        ("ignores_strides", "wrong_memory", torch.Tensor.clone),
        ("multiplies_a_stride_in_32_bits", "wrong_memory", torch.Tensor.clone),
        ("finds_a_slot_in_32_bits", "wrong_memory", lambda cache, slots: cache[slots]),
        ("calls_a_generator_of_its_own", "wrong_memory", torch.neg),
        ("doubles_its_input_in_place", "wrong_memory", torch.neg),
        ("picks_its_rows_by_a_product", "wrong_serving", torch.Tensor.clone),
        ("swallows_nan_as_fmax_does", "wrong_corners", torch.relu),
        ("mixes_rows_past_a_block", "wrong_values", torch.neg),
    ],
)
def test_it_passes_once_the_kernel_is_mended(corpus_spec, op, module, cure, monkeypatch):
    subject = load_subject(corpus_spec, testing.load_project(corpus_spec), op)
    script = Checker(subject, Selection(), saves=True).run(FAULTS[op]).script
    monkeypatch.setattr(f"corpus.{module}.{op}", cure)
    names = {}
    exec(script, names)
    assert names["agrees"]
