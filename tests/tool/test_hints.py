"""Hints for what the format can't say."""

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
    assert output.count("one list serves every device") == 2
