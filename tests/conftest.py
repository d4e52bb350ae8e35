import shlex
import sys

import pytest
from support.projects import ROOT, build_and_import, copy_project


@pytest.fixture(scope="session")
def quick_build(tmp_path_factory):
    """The environment for building a test's project: strict, unoptimised and without CUDA."""
    cache = tmp_path_factory.mktemp("objects")
    compiler = [sys.executable, "-S", ROOT / "tests/support/caching_compiler.py", cache, "c++"]
    return {
        "CXX": shlex.join(map(str, compiler)),
        "CXXFLAGS": "-O0 -Wextra -Werror -Wno-unused-parameter",
        "OPGEN_CUDA": "off",
    }


@pytest.fixture(scope="session")
def zoo_folder(tmp_path_factory):
    return copy_project("zoo", tmp_path_factory)


@pytest.fixture(scope="session")
def zoo(zoo_folder, quick_build):
    return build_and_import(zoo_folder, "zoo", quick_build)


@pytest.fixture(autouse=True)
def seeded():
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)
