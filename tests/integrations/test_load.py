"""`opgen.load` on a project. tests/built/test_notebook.py has it in a notebook."""

import errno
import os
import shutil
import sys
from pathlib import Path

import pytest
import torch

import __main__
import opgen
from opgen.build.manifest import BuildError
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


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EDQUOT])
def test_the_cache_may_be_full(cache, monkeypatch, code):
    def replace_unless_in_the_cache(path, target, replace=Path.replace):
        if path.is_relative_to(cache):
            raise OSError(code, os.strerror(code))
        return replace(path, target)

    monkeypatch.setattr(__main__, "f", lambda x: x + 1, raising=False)
    spec = TEXT.replace("cell", f"full{code}")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_unless_in_the_cache)
        package = opgen.load(spec)
        assert package.f(torch.ones(())) == 2
        assert opgen.load(spec) is package
    assert opgen.load(spec) is package


@pytest.mark.parametrize(
    ("output", "free", "builds"),
    [
        ("error writing to a.o: No space left on device", 2**40, 2),
        ("error writing to a.o: Disk quota exceeded", 2**40, 2),
        ("", 0, 2),
        ("error: 'y' was not declared", 2**40, 1),
    ],
)
def test_a_build_leaves_the_cache_only_for_lack_of_room(cache, monkeypatch, output, free, builds):
    def fail(manifest, _lock):
        is_in_cache.append(manifest.root.is_relative_to(cache))
        raise BuildError(output)

    is_in_cache, usage = [], shutil.disk_usage(".")._replace(free=free)
    monkeypatch.setattr(__main__, "f", lambda x: x + 1, raising=False)
    monkeypatch.setattr(stage, "compile_project", fail)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(BuildError):
        opgen.load(TEXT, abi="native")
    assert is_in_cache == [True, False][:builds]


def test_a_glob_finds_headers_on_disk_and_among_the_sources(tmp_path, monkeypatch):
    def show_the_calls(manifest, _lock):
        assert (manifest.root / "csrc/a.h").exists() and (manifest.root / "native/c.h").exists()
        raise BuildError((manifest.root / "csrc/generated/host_calls.cpp").read_text())

    spec = """
        namespace: globbed
        build: {headers: [csrc/*.h, native/*.h]}
        ops: [{func: f(Tensor x) -> Tensor, dispatch: {CPU: f}}]
        """
    project = write(tmp_path / "project", {"ops.yaml": spec, "csrc/a.h": "", "native/c.h": ""})
    monkeypatch.setattr(stage, "compile_project", show_the_calls)
    with pytest.raises(BuildError, match=r'"csrc/a.h"\n.*"csrc/b.h"\n.*"native/c.h"'):
        opgen.load(project, sources={"b.h": ""})


def test_a_copied_module_calls_the_new_ops_through_torch_ops(tmp_path):
    wrappers = """
        import torch
        from ._generated import *

        ops = torch.ops.installed

        def wrapper(x):
            return [torch.ops.installed.f(x), ops.f.default(x), torch.ops.installed.by_hand(x)]
        """
    files = {
        "ops.yaml": TEXT.replace("cell", "installed").replace("__main__", "installed.kernels"),
        "python/installed/__init__.py": wrappers,
        "python/installed/kernels.py": "def f(x):\n    return x * 5",
    }
    for name in ("f", "by_hand"):
        # For good: on torch 2.11, an op that has been used and removed breaks every later export.
        torch.library.define(f"installed::{name}", "(Tensor x) -> Tensor")
        torch.library.impl(f"installed::{name}", "CPU", lambda x: x * 2)
    assert opgen.load(write(tmp_path / "project", files)).wrapper(torch.ones(())) == [5, 5, 2]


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
