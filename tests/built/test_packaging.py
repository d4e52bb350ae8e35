"""Installing opgen, and projects made with it, into environments that have only torch."""

import os
import shutil
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from support.projects import ROOT, opgen, replace_in, run, write

CALL = "import my_ops, torch; print(my_ops.scaled_add(torch.ones(()), torch.ones(())).item())"


class Environment:
    """Sees this environment's packages, but not opgen, which is installed here as editable."""

    def __init__(self, folder, variables):
        venv.create(folder)
        self.folder = folder
        self.python = folder / "bin/python"
        site = next(folder.glob("lib/*/site-packages"))
        (site / "outer.pth").write_text(sysconfig.get_path("purelib"))
        path = [p for p in os.environ["PATH"].split(":") if not Path(p, "opgen").exists()]
        self.variables = variables | {
            "PATH": ":".join([f"{folder}/bin", *path]),
            "PYTHONPATH": None,
        }

    def run(self, *command, **options):
        return run(*command, **{"cwd": self.folder, "env": self.variables} | options)

    def install(self, *arguments, **options):
        pip = (self.python, "-m", "pip", "install", "--no-deps", "--ignore-installed")
        return self.run(*pip, *arguments, **options)


@pytest.fixture
def bare(tmp_path, quick_build):
    environment = Environment(tmp_path / "venv", quick_build)
    assert "No module named 'opgen'" in environment.run(
        environment.python, "-c", "import opgen", code=1
    )
    return environment


@pytest.fixture
def project(tmp_path):
    opgen("init", "my-ops", cwd=tmp_path)
    return tmp_path / "my-ops"


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """opgen as a git repository, an sdist, and a wheel that is built from the sdist."""
    folder = tmp_path_factory.mktemp("opgen")
    ignored = shutil.ignore_patterns("__pycache__", "*.so", "*.egg-info", "generated", "_generated")
    for name in ("codegen", "templates", "csrc", "python"):
        shutil.copytree(ROOT / name, folder / name, ignore=ignored)
    for name in ("pyproject.toml", "ops.yaml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for step in (["init"], ["add", "."], ["commit", "-m", "test"]):
        run(*git, *step, cwd=folder)
    run(sys.executable, "-m", "build", "--no-isolation", cwd=folder, env={"OPGEN_SKIP_BUILD": "1"})
    return {
        "git": f"git+file://{folder}",
        "sdist": next(folder.glob("dist/*.tar.gz")),
        "wheel": next(folder.glob("dist/*.whl")),
    }


@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_opgen_installs_and_works_outside_its_checkout(bare, sources, source):
    bare.install(sources[source], env=bare.variables | {"OPGEN_SKIP_BUILD": "1"})
    bare.run("opgen", "init", "my-ops")
    bare.run("opgen", "build", "my-ops/ops.yaml")
    assert bare.run(bare.python, "-c", CALL, cwd=bare.folder / "my-ops/python").endswith("2.0\n")


def test_after_an_edit_pip_install_is_all_that_it_takes(bare, sources, project):
    bare.install(sources["wheel"])
    bare.install("-e", project)
    assert "1 passed" in bare.run(bare.python, "-m", "pytest", cwd=project)
    assert " 0 failed, 0 skipped" in bare.run("opgen", "test", cwd=project)
    replace_in(project / "ops.yaml", "a=1.0", "a=5.0")
    bare.install("-e", project)
    assert bare.run(bare.python, "-c", CALL).endswith("6.0\n")

    replace_in(project / "ops.yaml", "a * grad", "grad.nope()")
    assert "ops.yaml:16:10: error" in bare.install("-e", project, code=1)


@pytest.mark.parametrize("source", ["folder", "*.tar.gz", "*.whl"])
def test_a_project_installs_where_opgen_is_absent(bare, project, source):
    target = project
    if source != "folder":
        kind = "--wheel" if source == "*.whl" else "--sdist"
        bare.run(bare.python, "-m", "build", "--no-isolation", kind, cwd=project)
        target = next(project.glob(f"dist/{source}"))
    bare.install(target)
    shutil.rmtree(project)
    assert bare.run(bare.python, "-c", CALL).endswith("2.0\n")


def test_a_changed_yaml_without_opgen_stops_the_build(bare, project):
    replace_in(project / "ops.yaml", "a=1.0", "a=5.0")
    assert "run `opgen generate ops.yaml`" in bare.install(project, code=1)


def test_a_draft_of_torchvisions_ops_generates(tmp_path):
    pytest.importorskip("torchvision")
    draft = opgen("import", "torchvision", "--namespace", "torchvision")
    assert "- func: nms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor" in draft
    assert "# TODO: `derivatives`" in draft
    opgen("generate", cwd=write(tmp_path, {"ops.yaml": draft}))
    assert (tmp_path / "csrc/cpu/roi_align.cpp").exists()
    wrong = opgen("import", "torchvision", "--namespace", "vision", code=1)
    assert "torchvision." in wrong.partition("It adds ops to")[2]
