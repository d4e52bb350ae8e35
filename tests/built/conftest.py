import os
import shutil
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from support.projects import ROOT, commit_all, run


class Environment:
    """Sees this environment's packages, but not opgen, which is installed here as editable."""

    def __init__(self, folder, variables):
        venv.create(folder)
        self.folder = folder
        self.python = folder / "bin/python"
        site = next(folder.glob("lib/*/site-packages"))
        (site / "outer.pth").write_text(sysconfig.get_path("purelib"))
        (pip := folder / "bin/pip").write_text(f'#!/bin/sh\nexec {self.python} -m pip "$@"\n')
        pip.chmod(0o755)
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


@pytest.fixture(scope="session")
def sources(tmp_path_factory):
    """opgen as a git repository, an sdist, and a wheel that is built from the sdist."""
    folder = tmp_path_factory.mktemp("opgen")
    ignored = shutil.ignore_patterns("__pycache__", "*.so", "*.egg-info", "generated", "_generated")
    for name in ("codegen", "templates", "csrc", "python"):
        shutil.copytree(ROOT / name, folder / name, ignore=ignored)
    for name in (
        "pyproject.toml",
        "ops.yaml",
        "setup.py",
        "MANIFEST.in",
        "README.md",
        ".gitignore",
    ):
        shutil.copy(ROOT / name, folder)
    commit_all(folder)
    run(sys.executable, "-m", "build", "--no-isolation", cwd=folder)
    return {
        "git": f"git+file://{folder}",
        "sdist": next(folder.glob("dist/*.tar.gz")),
        "wheel": next(folder.glob("dist/*.whl")),
    }
