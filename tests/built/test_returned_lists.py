"""Lists that a kernel with a declaration of its own returns in other types."""

import torch

from support.projects import build_and_import, write

FILES = {
    "ops.yaml": """
        namespace: nested
        build:
          headers: [kernels.h]
        ops:
          - func: rows(Tensor x) -> int[][]
            dispatch: {CPU: rows}
          - func: pairs(Tensor x) -> float[][]
            dispatch: {CPU: pairs}
          - func: signs(Tensor x) -> bool[]
            dispatch: {CPU: signs}
    """,
    "kernels.h": """
        #include <ATen/core/Tensor.h>

        std::vector<std::vector<int>> rows(at::Tensor) { return {{1, 2}, {}, {3}}; }
        std::vector<std::pair<float, int>> pairs(at::Tensor) { return {{0.5f, 2}}; }
        std::vector<char> signs(at::Tensor) { return {1, 0}; }
    """,
}


def test_items_are_converted_at_each_level(tmp_path, quick_build):
    nested, x = build_and_import(write(tmp_path, FILES), "nested", quick_build), torch.ones(1)
    assert nested.rows(x) == [[1, 2], [], [3]]
    assert nested.pairs(x) == [[0.5, 2.0]]
    assert nested.signs(x) == [True, False]
