"""A project that commits no generated file, as pip's hooks and a setup.py see it."""

import shutil
import sys
import tarfile
import zipfile

import pytest

import opgen as package
from opgen import __version__
from support.commands import invoke
from support.projects import commit_all, fresh_clone, python_in, replace_in, run, snapshot, write

OPS = "python/mine/_generated/_ops.py"
# As a script's first lines: no way of running opgen is left.
WITHOUT_OPGEN = "import opgen_build; opgen_build.run_opgen = lambda *_: None\n"


@pytest.fixture
def project(tmp_path):
    invoke(tmp_path, "init", "--python", "mine")
    return fresh_clone(tmp_path / "mine")


def hook(project, call, before="", **options):
    script = f"{before}import opgen_build; print(opgen_build.{call})"
    return run(sys.executable, "-c", script, cwd=project, **options)


def unpacked_sdist(project):
    hook(project, "build_sdist('dist')")
    with tarfile.open(next(project.glob("dist/*"))) as archive:
        archive.extractall(project.parent / "unpacked", filter="data")
    return project.parent / "unpacked/mine-0.1.0"


def pin(project, url):
    replace_in(project / "opgen_build.py", 'OPGEN = ""', f'OPGEN = "git+{url}@abc"')


@pytest.mark.parametrize("abi", ["native", "stable", "python"])
def test_a_new_project_commits_under_250_lines(tmp_path, abi):
    invoke(tmp_path, "init", "mine", *(["--python"] if abi == "python" else []))
    if abi == "stable":
        replace_in(tmp_path / "mine/ops.yaml", "ops:", "abi: stable\nkernel_api: stable\nops:")
        invoke(tmp_path / "mine", "generate")
    clone = fresh_clone(tmp_path / "mine")
    committed = run("git", "ls-files", cwd=clone).split()
    assert sum((clone / path).read_text().count("\n") for path in committed) < 250
    assert not [path for path in committed if "generated" in path]


def test_an_sdist_of_a_stale_tree_is_generated_again_or_refused(project):
    invoke(project, "generate")
    replace_in(project / "ops.yaml", "a=1.0", "a=2.0")
    before = snapshot(project)
    refusal = hook(project, "build_sdist('dist')", WITHOUT_OPGEN, code=1)
    assert refusal.startswith("opgen: error: ops.yaml or OPGEN_ABI has changed")
    assert snapshot(project) == before
    assert "a=2.0" in (unpacked_sdist(project) / OPS).read_text()


def test_an_sdist_is_built_as_it_is_until_its_yaml_changes(project):
    pin(project, "file:///nowhere")
    sdist = unpacked_sdist(project)
    replace_in(sdist / "csrc/generated/manifest.json", f'"{__version__}"', '"9.0"')
    before = (sdist / "csrc/generated/manifest.json").read_text()
    for prelude in ("", WITHOUT_OPGEN):
        assert hook(sdist, "get_requires_for_build_wheel()", prelude).endswith("[]\n")
    assert (sdist / "csrc/generated/manifest.json").read_text() == before
    replace_in(sdist / "ops.yaml", "a=1.0", "a=2.0")
    assert "has changed" in hook(sdist, "build_wheel('dist')", WITHOUT_OPGEN, code=1)
    hook(sdist, "build_wheel('dist')")
    assert "a=2.0" in (sdist / OPS).read_text()


def test_a_pinned_opgen_is_asked_for_and_brings_no_torch(project, tmp_path):
    commit_all(write(tmp_path / "tool", {"README": ""}))
    pin(project, url := (tmp_path / "tool").as_uri())
    for kind in ("wheel", "editable", "sdist"):
        assert hook(project, f"get_requires_for_build_{kind}()") == f"['opgen @ git+{url}@abc']\n"
    shutil.rmtree(tmp_path / "tool")
    refusal = f"opgen: error: git can't fetch git+{url}@abc. Change OPGEN in opgen_build.py.\n"
    assert hook(project, "get_requires_for_build_wheel()", code=1) == refusal


def test_files_of_another_version_are_replaced_since_none_is_committed(project):
    invoke(project, "generate")
    fresh = snapshot(project)
    for command in ("generate", "build"):
        for path in (OPS, "csrc/generated/manifest.json"):
            replace_in(project / path, __version__, "9.0.0")
        invoke(project, command)
        assert snapshot(project) == fresh


def test_a_vendored_project_can_stop_committing(tmp_path):
    invoke(tmp_path, "init", "--python", "--vendor", "mine")
    settings = tmp_path / "mine/pyproject.toml"
    replace_in(settings, "opgen_backend.backend", "opgen_build")
    replace_in(settings, "csrc/generated/backend", ".")
    assert "  /csrc/generated/\n  /python/mine/_generated/" in invoke(tmp_path, "init", "mine")
    assert "mine-0.1.0-py3-none-any.whl" in hook(tmp_path / "mine", "build_wheel('dist')")


def test_every_yaml_file_that_is_shipped_is_fresh(project):
    op = "{func: 'neg(Tensor x) -> Tensor', dispatch: {CPU: 'operator:neg'}}"
    write(project, {"more.yaml": f"namespace: more\nabi: python\ngenerated_dir: gen\nops: [{op}]"})
    invoke(project, "generate", "more.yaml")
    replace_in(project / "more.yaml", "Tensor x", "Tensor renamed")
    assert "more.yaml or OPGEN_ABI has changed" in hook(project, "build_wheel('dist')", code=1)
    assert "add more.yaml to GENERATED" in hook(project, "generate('more.yaml')", code=1)
    replace_in(project / "opgen_build.py", 'generated"}', 'generated", "more.yaml": "gen"}')
    assert "module='more._opgen_C'" in hook(project, "generate('more.yaml')")
    sdist = unpacked_sdist(project)
    assert "renamed" in (sdist / "python/more/_generated/_ops.py").read_text()
    hook(sdist, "build_wheel('dist')", WITHOUT_OPGEN)


@pytest.mark.parametrize("listed", ["", "[tool.setuptools]\npackages = ['flat']"])
def test_a_flat_package_ships_its_generated_packages(tmp_path, listed):
    settings = f"[project]\nname = 'flat'\nversion = '1'\n{listed}"
    write(tmp_path, {"flat/__init__.py": "", "pyproject.toml": settings})
    invoke(tmp_path, "init", "--python", ".")
    hook(tmp_path, "build_wheel('dist')")
    names = zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))).namelist()
    assert "flat/_generated/_runtime/loading/library.py" in names


def test_a_moved_generated_folder_is_named(project):
    replace_in(project / "ops.yaml", "ops:", "generated_dir: gen\nops:")
    assert "correct GENERATED in" in hook(project, "build_wheel('dist')", code=1)


def test_generate_gives_a_setup_py_the_same_with_or_without_opgen(tmp_path):
    invoke(tmp_path, "init", "mine")
    project = fresh_clone(tmp_path / "mine")
    script = "import opgen, sys; print(opgen.generate()); assert 'torch' not in sys.modules"
    direct = run(sys.executable, "-c", script, cwd=project)
    assert "module='mine._opgen_C'" in direct and "kernels=['csrc/cpu/scaled_add.cpp']" in direct
    assert hook(project, "generate()") == hook(project, "generate()", WITHOUT_OPGEN) == direct


def test_generate_reports_a_mistake_with_no_traceback(project):
    replace_in(project / "ops.yaml", "a * grad", "b * grad")
    with pytest.raises(SystemExit, match=r"ops\.yaml:\d+:\d+: error"):
        package.generate(project / "ops.yaml")
    output = hook(project, "generate()", code=1)
    assert ": error: " in output and "Traceback" not in output


def test_pdoc_lists_the_ops_with_their_rules(project):
    pytest.importorskip("pdoc")
    invoke(project, "generate")
    page = python_in(project, "import pdoc; print(pdoc.pdoc('mine'))")
    assert 'id="scaled_add"' in page and "T is one of float32, float64" in page
