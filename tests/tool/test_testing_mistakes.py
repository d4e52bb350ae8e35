"""Mistakes in `existing` and in `test`. ‸ marks where each is reported."""

import pytest

from support.marked import only_error

ENTRY = """
namespace: m
ops:
  - func: f(Tensor x, Tensor starts, int most, float p) -> Tensor
    tensors: {"x, result": "T[N, D]", starts: "int32[B]"}
"""


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("existing: ‸lib::f", "not a Python function's name"),
        ("‸existing:", "names no function"),
        ("existing: ‸lib:f(", "not a Python function's name"),
        ("test:;   values:;     starts: ‸range(N) | 0.5", "holds integers"),
        ("test:;   values:;     starts: [‸range(N), -100]", "join them with `|`"),
        ("test:;   values:;     starts: ‸distinct(range(N), dim=1)", "has no dim 1"),
        ("existing: lib:f(x, ‸y)", "unknown name 'y'"),
        ("existing: lib:f(x, ‸needs_grad(x))", "needs_grad"),
        ("existing: lib:f; ‸autocast: fp32", "`autocast` would have no effect"),
        ("existing: lib:f; ‸dispatch: {CPU: 'lib:g'}", "only lists the devices"),
        ("existing: lib:f; derivatives:;   x: ‸grad", "has its own derivatives"),
        ("test:;   most: {‸Q: 8}", "'Q' is not a dim"),
        ("test:;   most: {N: ‸0}", "must be positive"),
        ("test:;   unchecked: [‸x]", "'x' is not a result"),
        ("test:;   ‸batch_invariant: true", "which dim is the batch"),
        ("test:;   values:;     most: ‸longest(starts)", "'starts' is not drawn as offsets"),
        ("test:;   values:;     most: longest(‸p)", "'p' is not a tensor argument"),
        ("test:;   values:;     p: ‸longest(starts)", "`longest` gives one integer"),
        ("test:;   values:;     starts: ‸offsets(N) | -1", "would break the order"),
        ("test:;   values:;     starts: ‸range(N) | between(0, 1)", "holds integers"),
        ("test:;   values:;     starts: distinct(range(N), dim=‸N)", "a written integer"),
    ],
)
def test_it_is_reported_where_it_stands(tmp_path, lines, message):
    text = ENTRY + "".join(f"    {line}\n" for line in lines.split("; "))
    assert message in only_error(tmp_path, "check", text)
