"""`opgen.load` on a project. tests/built/test_notebook.py has it in a notebook."""

import shutil
import sys

import pytest
import torch

import __main__
import opgen
from opgen.loading import folders, stage
from support.projects import replace_in, snapshot, write

PROJECT = {
    "ops.yaml": """
        namespace: edited
        include: [more.yaml]
        ops:
          - func: inside(Tensor x) -> Tensor
            dispatch: {CPU: "edited.kernels:inside"}
        """,
    "more.yaml": """
        ops:
          - func: beside(Tensor x) -> Tensor
            dispatch: []
            tensors: {"x, result": "T[N]"}
            reference: edited_plain:beside
            fallback: true
        """,
    "edited_plain.py": "import helpers.five\n\ndef beside(x):\n    return x * helpers.five.FIVE\n",
    "helpers/__init__.py": "",
    "helpers/five.py": "FIVE = 5\n",
    "python/edited/__init__.py": "from edited._generated import *\nfrom .constants import FACTOR\n",
    "python/edited/constants.py": "FACTOR = 2\n",
    "python/edited/kernels.py": "import edited\n\ndef inside(x):\n    return x * edited.FACTOR\n",
}
TEXT = "{namespace: cell, ops: [{func: f(Tensor x) -> Tensor, dispatch: {CPU: '__main__:f'}}]}"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("OPGEN_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    return tmp_path / "cache"


def test_each_edit_gives_new_code_and_the_project_is_only_read(tmp_path, cache):
    def results(package):
        x = torch.ones(1, requires_grad=True)
        return package.inside(x).item(), torch.autograd.grad(package.beside(x), x)[0].item()

    project = write(tmp_path / "project", PROJECT)
    before, packages = snapshot(project), [opgen.load(project / "ops.yaml")]
    results(packages[0])
    assert not list(project.rglob("__pycache__")) and "helpers" not in sys.modules
    assert snapshot(project) == before and list(cache.iterdir())
    assert opgen.load(str(project)) is packages[0]
    for file, old, new in [
        ("python/edited/constants.py", "2", "3"),
        ("helpers/five.py", "5", "7"),
        ("more.yaml", "T[N]", "T[...]"),
    ]:
        replace_in(project / file, old, new)
        packages.append(opgen.load(project))
    assert list(map(results, packages)) == [(2, 5), (3, 5), (3, 7), (3, 7)]
    assert len({package.namespace for package in packages}) == 4


def test_text_sees_edits_in_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for factor in (2, 3):
        write(tmp_path, {"cell/k.py": f"def f(x):\n    return x * {factor}"})
        assert opgen.load(TEXT.replace("__main__", "cell.k")).f(torch.ones(())) == factor


def test_a_load_works_after_one_whose_import_failed(tmp_path):
    project = write(tmp_path / "project", PROJECT | {"python/edited/constants.py": "1 / 0"})
    with pytest.raises(ZeroDivisionError):
        opgen.load(project)
    write(project, PROJECT)
    assert opgen.load(project).FACTOR == 2


def test_the_cache_can_be_off_and_compiled_code_sees_an_edit(cache, monkeypatch):
    monkeypatch.setenv("OPGEN_CACHE_DIR", "off")
    spec = TEXT.replace("CPU", "CompositeImplicitAutograd")
    for factor in (2, 3):
        monkeypatch.setattr(__main__, "f", lambda x, factor=factor: x * factor, raising=False)
        compiled = torch.compile(opgen.load(spec).f, fullgraph=True, backend="aot_eager")
        assert compiled(torch.ones(())).item() == factor
    assert not cache.exists()


def test_a_folder_of_the_cache_is_trusted_only_as_it_was_left():
    def is_kept():
        with folders.sealed(folder):
            was_there = (folder / "a.o").exists()
            (folder / "a.o").write_text("whole")
        return was_there

    folder = folders.stage_folder("mine")
    assert not is_kept() and is_kept()
    (folder / "a.o").write_text("half")
    assert not is_kept()


def test_a_load_that_is_killed_leaves_a_folder_that_makes_room(cache, monkeypatch):
    def keep_as_it_is(manifest, _lock):
        shutil.copytree(manifest.root, cache / "load/killed")
        raise KeyboardInterrupt

    monkeypatch.setattr(__main__, "f", lambda x: x + 1, raising=False)
    monkeypatch.setattr(stage, "compile_project", keep_as_it_is)
    with pytest.raises(KeyboardInterrupt):
        opgen.load(TEXT.replace("cell", "killed"), abi="native")
    for index in range(2 * folders.KEPT):
        folders.stage_folder(str(index))
    assert not (cache / "load/killed").exists()


def test_the_cache_keeps_a_few_projects_and_may_be_unwritable(cache, monkeypatch):
    for index in range(folders.KEPT + 3):
        newest = folders.stage_folder(str(index))
    assert newest.exists() and len(list(newest.parent.iterdir())) == folders.KEPT
    monkeypatch.setenv("OPGEN_CACHE_DIR", str(write(cache, {"file": ""}) / "file"))
    monkeypatch.setattr(__main__, "f", lambda x: x + 1, raising=False)
    assert opgen.load(TEXT.replace("cell", "unwritable")).f(torch.ones(())) == 2


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"sources": {"../k.cpp": ""}}, ValueError, "a plain name"),
        ({"sources": {"/tmp/k.cpp": ""}}, ValueError, "a plain name"),
        ({"sources": {"k.py": ""}}, ValueError, "must end in .cpp"),
        ({"sources": ["k.cpp"]}, TypeError, "must map file names to their text"),
        ({"abi": "jit"}, ValueError, "Choose from native, stable, python"),
    ],
)
def test_bad_arguments(options, kind, message):
    with pytest.raises(kind, match=message):
        opgen.load(TEXT, **options)
