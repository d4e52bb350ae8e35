import gc
import os
import shlex
import sys
from pathlib import Path

import pytest

from support.projects import ROOT

# Two test processes share the cores, and a spinning idle thread would hold up the other.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# By default a tenth of the time goes to searching torch's many objects for garbage.
gc.set_threshold(100_000)

collect_ignore = ["projects"]  # whose own tests are for `opgen record`

PER_TARGET = {"edges", "forms", "tuned", "whole"}  # the fixtures of tests/targets that build


def pytest_addoption(parser):
    parser.addoption("--build-flags", default="", help="more flags for the tests' own builds")
    parser.addoption("--random-ops", type=int, default=32, help="how many random ops to test")


def runs_on_the_python_target(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return any(parameters.get(name) == "python" for name in ("target", *PER_TARGET))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Tests that share a build go to one worker."""
    for item in filter(runs_on_the_python_target, items):
        item.add_marker(pytest.mark.python_target)
    for item in items:
        if "bare" in item.fixturenames:  # a new venv
            item.add_marker(pytest.mark.toolchain)
    if not config.pluginmanager.hasplugin("xdist"):
        return
    # These are many and short, so they keep one worker busy while the other ends a long group.
    items.sort(key=lambda item: item.path.parent.name == "tool")
    for item in items:
        shared = ["faults"] if "faults" in item.fixturenames else []
        if "zoo" in item.fixturenames:
            shared = [item.callspec.params["target"]]
        for name in PER_TARGET & set(item.fixturenames):
            shared = [item.callspec.params[name]]
        if "gpu_ops" in item.fixturenames:
            shared = [f"gpu-{item.callspec.params['gpu_ops']}"]
        if item.path.name == "test_right_ops.py":  # minutes in all, and each op stands alone
            shared = [item.callspec.params["op"]]
        is_alone = item.path.parent.name in ("built", "corpus", "gpu", "targets", "tool")
        place = item.path.name if is_alone else item.path.parent.name
        item.add_marker(pytest.mark.xdist_group(shared[0] if shared else place))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a GPU")
    if item.get_closest_marker("torchscript") and not hasattr(
        pytest.importorskip("torch").jit, "script"
    ):
        pytest.skip("this torch has no TorchScript")


@pytest.fixture(scope="session", autouse=True)
def run_cache(tmp_path_factory, pytestconfig):
    """One for all test processes, in place of the user's. OPGEN_TEST_CACHE keeps it for later."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if hasattr(pytestconfig, "workerinput") else base) / "objects"
    folder = Path(os.environ.get("OPGEN_TEST_CACHE") or folder).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPGEN_CACHE_DIR", str(folder))
        yield folder


@pytest.fixture(scope="session")
def quick_build(run_cache, pytestconfig):
    """The environment for building a test's project: strict, unoptimised and without CUDA."""
    flags = pytestconfig.getoption("build_flags")
    compiler = [sys.executable, "-S", ROOT / "tests/support/caching_compiler.py", run_cache, "c++"]
    return {
        "CXX": shlex.join(map(str, compiler)),
        "CXXFLAGS": f"-O0 -Wextra -Werror -Wno-unused-parameter {flags}",
        "LDFLAGS": flags,
        "OPGEN_CUDA": "off",
    }


@pytest.fixture(autouse=True)
def seeded():
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)
