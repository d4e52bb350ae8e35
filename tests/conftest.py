import shlex
import shutil
import sys

import pytest

from support.projects import ROOT, build_and_import, copy_project, replace_in


def pytest_addoption(parser):
    parser.addoption("--zoo-abi", choices=["native", "stable"], default="native")
    parser.addoption("--build-flags", default="", help="more flags for the tests' own builds")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Tests that share a build go to one worker."""
    if not config.pluginmanager.hasplugin("xdist"):
        return
    for item in items:
        shared = [name for name in ("zoo", "faults", "bare") if name in item.fixturenames]
        place = item.path.name if item.path.parent.name == "built" else item.path.parent.name
        item.add_marker(pytest.mark.xdist_group(shared[0] if shared else place))


@pytest.fixture(scope="session")
def quick_build(tmp_path_factory, pytestconfig):
    """The environment for building a test's project: strict, unoptimised and without CUDA."""
    flags = pytestconfig.getoption("build_flags")
    base = tmp_path_factory.getbasetemp()
    cache = (base.parent if hasattr(pytestconfig, "workerinput") else base) / "objects"
    cache.mkdir(exist_ok=True)
    compiler = [sys.executable, "-S", ROOT / "tests/support/caching_compiler.py", cache, "c++"]
    return {
        "CXX": shlex.join(map(str, compiler)),
        "CXXFLAGS": f"-O0 -Wextra -Werror -Wno-unused-parameter {flags}",
        "LDFLAGS": flags,
        "OPGEN_CUDA": "off",
    }


@pytest.fixture(scope="session")
def zoo_folder(tmp_path_factory, pytestconfig):
    folder = copy_project("zoo", tmp_path_factory)
    if pytestconfig.getoption("zoo_abi") == "stable":
        shutil.copytree(ROOT / "tests/projects/zoo_stable", folder, dirs_exist_ok=True)
        spec = folder / "ops.yaml"
        replace_in(spec, "\nops:", "kernel_api: stable\nabi: stable\nops:")
        replace_in(spec, " Scalar number, complex z,", "")
        for name in ("two", "fused_add_rms_norm", "keywords", "first_row", "wait_for_flag"):
            replace_in(spec, f"kernels::{name}", f'"zoo.kernels:{name}"')
    return folder


@pytest.fixture(scope="session")
def zoo(zoo_folder, quick_build):
    return build_and_import(zoo_folder, "zoo", quick_build)


@pytest.fixture(autouse=True)
def seeded():
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)
