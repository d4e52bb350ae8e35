import importlib

import pytest

from support.projects import build_and_import, copy_project, opgen


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    folder = copy_project("watched", tmp_path_factory)
    package = build_and_import(folder, "watched", {})
    package.spec = folder / "ops.yaml"
    return package


@pytest.fixture
def kernels(built):
    module = importlib.import_module("watched_kernels")
    module.faults.clear()
    module.calls.clear()
    return module


@pytest.fixture
def ops(built, kernels):
    return built


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    """A folder with `oldlib`, and in `calls` a recording of program.py."""
    folder = copy_project("recorded", tmp_path_factory)
    targets = ("--of", "oldlib.functional", "--of", "torch.ops.oldlib")
    (folder / "summary.txt").write_text(opgen("record", *targets, "program.py", cwd=folder))
    return folder
