import shutil

import pytest

from support.projects import ROOT, build_and_import, write

SHAPES = """
    namespace: shapes
    abi: python
    types:
      Boxes:
        dims: [4]
        metadata:
          - str format="xyxy"
          - int[2] canvas
      Points:
        dims: [_, 2]
        metadata: int[2] canvas
    ops:
      - func: hull(Tensor a, Tensor[] others, Tensor? extra=None) -> (Tensor, Tensor)
        dispatch: {CompositeImplicitAutograd: "shapes.kernels:hull"}
        types: {"a, others, extra, result0": Boxes}
        method: hull
      - func: corners(Tensor boxes) -> Tensor
        dispatch: {CompositeImplicitAutograd: "shapes.kernels:corners"}
        types: {boxes: Boxes, result: Points}
    """
KERNELS = """
    def hull(a, others, extra):
        return a + sum(others), a.sum()

    def corners(boxes):
        return boxes.unflatten(-1, (2, 2)).clone()
    """


@pytest.fixture(scope="session")
def lie_folder(tmp_path_factory):
    ignored = shutil.ignore_patterns("build", "*generated", "*.so")
    return shutil.copytree(
        ROOT / "examples/lie", tmp_path_factory.mktemp("lie") / "lie", ignore=ignored
    )


@pytest.fixture(scope="session")
def lie(lie_folder, quick_build):
    return build_and_import(lie_folder, "lie", quick_build)


@pytest.fixture(scope="session")
def shapes(tmp_path_factory, quick_build):
    files = {"ops.yaml": SHAPES, "python/shapes/kernels.py": KERNELS}
    return build_and_import(write(tmp_path_factory.mktemp("shapes"), files), "shapes", quick_build)


@pytest.fixture(scope="session")
def pypose():
    if not hasattr(pytest.importorskip("torch").jit, "script"):
        pytest.skip("pypose needs TorchScript, which this torch lacks")
    return pytest.importorskip("pypose")
