"""Hints for what the format can't say."""

import pytest

from support.commands import invoke
from support.projects import write


def test_dtypes_by_device_are_not_taken_for_a_missing_rule(tmp_path):
    spec = """
        namespace: lib
        ops:
          - func: f(Tensor x) -> Tensor
            tensors: {x: "T[N]", result: like(x)}
            dtypes: {CPU: [float32], CUDA: [float16, float32]}
    """
    output = invoke(write(tmp_path, {"ops.yaml": spec}), "check", code=1)
    assert output.count("give that device a list under `dispatch`") == 2


@pytest.mark.parametrize(
    ("key", "hint"),
    [
        ("test:\n    values:\n      n: x.diff().max()", "name `samples`"),
        ("test:\n    values:\n      n: x.max()", "name `samples`"),
        ("test:\n    values:\n      n: max(x)", "name `samples`"),
        ("test:\n    values:\n      n: range(x[-1])", "name `samples`"),
        ("require: x.max() > 0", "a tensor's values can't be seen here"),
        ("require: sum(x) > 0", "a tensor's values can't be seen here"),
        ("require: max(n) > 0", "write `max(a, b)`"),
        ("require: x.dim(0) > 0", "write `x.dim()`"),
        ("require: x.nmel() > 0", "did you mean 'numel'?"),
        ("require: x.device.type == 'cuda'", "`x.is_cuda`"),
        ("require: x.device == 'cuda'", "`x.is_cuda`"),
        ("require: x.is_cuda()", "with no brackets"),
        ("require: x.dtype.is_floating_point", "`x.dtype in (float16, float32)`"),
        ("require: x.is_floating_point()", "`x.dtype in (float16, float32)`"),
        ("let:\n    M: dynamic() + 1", "a whole dim of a result"),
    ],
)
def test_the_hint_names_what_to_write(tmp_path, key, hint):
    entry = "- func: f(Tensor x, int n) -> Tensor\n  tensors:\n    x, result: T[N]\n"
    spec = f"namespace: lib\nops:\n{entry}  {key}\n"
    assert hint in invoke(write(tmp_path, {"ops.yaml": spec}), "check", code=1)
