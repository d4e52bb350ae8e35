"""opgen's backend in a project whose setup.py has an extension and a `build_ext` of its own."""

import tomllib
import venv
import zipfile
from pathlib import Path

import pytest
import setuptools

from support.projects import opgen, run, write

FILES = {
    "setup.py": """
        from setuptools import Extension, setup
        from setuptools.command.build_ext import build_ext

        from settings import ANSWER

        class with_answer(build_ext):
            def build_extension(self, extension):
                extension.define_macros.append(("ANSWER", ANSWER))
                super().build_extension(extension)

        setup(ext_modules=[Extension("my_ops.own", ["own.c"])], cmdclass={"build_ext": with_answer})
        """,
    "settings.py": "ANSWER = '42'",
    "MANIFEST.in": "include settings.py",
    "own.c": """
        #include <Python.h>
        static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "own"};
        PyMODINIT_FUNC PyInit_own(void) {
          PyObject* module = PyModule_Create(&definition);
          PyModule_AddIntConstant(module, "answer", ANSWER);
          return module;
        }
        """,
}
CALL = """
import my_ops.own, torch
print(my_ops.own.answer, my_ops.scaled_add(torch.ones(()), torch.ones(())).item())
"""


@pytest.fixture
def project(tmp_path):
    opgen("init", "my-ops", cwd=tmp_path)
    return write(tmp_path / "my-ops", FILES)


def test_both_are_built_in_place(bare, project):
    bare.install("--no-build-isolation", "-e", project)
    assert bare.run(bare.python, "-c", CALL).endswith("42 2.0\n")


def test_both_are_in_a_wheel_that_is_built_from_the_sdist(bare, project):
    bare.run(bare.python, "-m", "build", "--no-isolation", cwd=project)
    (wheel,) = project.glob("dist/*linux*.whl")
    assert sum(name.endswith(".so") for name in zipfile.ZipFile(wheel).namelist()) == 2
    bare.install(wheel)
    assert bare.run(bare.python, "-c", CALL).endswith("42 2.0\n")


@pytest.mark.toolchain
def test_torch_is_asked_for_before_a_setup_py_imports_it(project, tmp_path):
    venv.create(tmp_path / "venv")
    site = next(tmp_path.glob("venv/lib/*/site-packages"))
    for name in ("setuptools", "_distutils_hack"):
        (site / name).symlink_to(Path(setuptools.__file__).parents[1] / name)
    write(project, {"setup.py": "import torch"})
    write(project, {"PKG-INFO": ""})
    system = tomllib.loads((project / "pyproject.toml").read_text())["build-system"]
    ask = f"import {system['build-backend']} as b; print(b.get_requires_for_build_wheel())"
    env = {"PYTHONPATH": system["backend-path"][0], "PATH": ""}
    assert run(tmp_path / "venv/bin/python", "-c", ask, cwd=project, env=env) == "['torch>=2.11']\n"
