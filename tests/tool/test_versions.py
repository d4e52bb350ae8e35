"""Generated files that another opgen wrote, or that a run left unfinished."""

import shutil
import sys
from unittest.mock import Mock

import pytest

from opgen import __version__
from opgen.project import freshness, steps, writer
from support.commands import invoke
from support.projects import ROOT, opgen, replace_in, run, snapshot, write

PREPARE = "import opgen_backend.backend as b; b.get_requires_for_build_wheel()"


@pytest.fixture(scope="module")
def newer(tmp_path_factory):
    """The environment in which opgen is of a later version."""
    folder = tmp_path_factory.mktemp("newer")
    shutil.copytree(ROOT / "codegen/opgen", folder / "opgen")
    shutil.copytree(ROOT / "templates", folder / "opgen/templates")
    replace_in(folder / "opgen/__init__.py", __version__, "10.0.0")
    return {"PYTHONPATH": str(folder)}


@pytest.fixture
def project(tmp_path):
    invoke(tmp_path, "init", "--python", "--vendor", "mine")
    return tmp_path / "mine"


def prepare_to_install(project, env=None, code=0):
    """The first thing that pip asks of the project's backend."""
    script = f"import sys; sys.path.insert(0, 'csrc/generated/backend'); {PREPARE}"
    return run(sys.executable, "-c", script, cwd=project, env=env, code=code)


def generated(project):
    return {path: text for path, text in snapshot(project).items() if "generated/" in path}


def test_a_build_keeps_the_files_of_another_version_until_the_yaml_changes(project, newer):
    before = generated(project)
    assert all(f"opgen {__version__}.".encode() in text[:100] for text in before.values())
    assert "built as they are" in opgen("build", cwd=project, env=newer)
    prepare_to_install(project, newer)
    assert generated(project) == before
    assert f"Use opgen {__version__}" in opgen("test", cwd=project, env=newer, code=1)

    replace_in(project / "ops.yaml", "a=1.0", "a=2.0")
    prepare_to_install(project, newer)
    assert all(b"opgen 10.0.0." in text[:100] for text in generated(project).values())


def test_an_older_opgen_overwrites_only_by_force(project, newer):
    own = generated(project)
    opgen("generate", cwd=project, env=newer)
    theirs = generated(project)
    assert "built as they are" in invoke(project, "build")
    refusal = f"from opgen 10.0.0, and this is {__version__}. Upgrade opgen"
    assert refusal in invoke(project, "generate", code=1)
    replace_in(project / "ops.yaml", "a=1.0", "a=2.0")
    assert refusal in invoke(project, "build", code=1)
    assert refusal in prepare_to_install(project, code=1)
    assert generated(project) == theirs

    replace_in(project / "ops.yaml", "a=2.0", "a=1.0")
    invoke(project, "generate", "--force")
    assert generated(project) == own


def test_a_missing_file_is_generated_again(project, newer):
    (lost := project / "python/mine/_generated/_ops.py").unlink()
    prepare_to_install(project, newer)
    assert lost.exists()


def test_an_unfinished_run_is_not_trusted_though_the_yaml_is_changed_back(project, newer):
    def interrupted(path, content):
        if path.name == "manifest.json":
            raise KeyboardInterrupt
        path.write_bytes(content)

    replace_in(project / "ops.yaml", "a=1.0", "a=2.0")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writer, "write_atomically", interrupted)
        invoke(project, "generate", code=1)
    assert any(b"a=2.0" in text for text in generated(project).values())
    replace_in(project / "ops.yaml", "a=2.0", "a=1.0")
    prepare_to_install(project, newer)
    assert not any(b"a=2.0" in text for text in generated(project).values())


def test_a_build_generates_only_after_a_change(tmp_path, monkeypatch):
    def generates(*options):
        emitted.reset_mock()
        invoke(project, "build", *options)
        return emitted.called

    invoke(tmp_path, "init", "mine")
    project, templates = tmp_path / "mine", write(tmp_path / "templates", {"a.j2": ""})
    replace_in(project / "ops.yaml", "ops:", "kernel_api: stable\nops:")
    monkeypatch.setattr(steps, "emit", emitted := Mock(wraps=steps.emit))
    monkeypatch.setattr(steps, "compile_project", lambda manifest, _: manifest.package_dir)
    monkeypatch.setattr(freshness, "TEMPLATES", templates)
    assert generates() and not generates()
    write(project, {"csrc/cpu/scaled_add.cpp": "// edited\n"})
    assert not generates()
    for change in (
        (project / "csrc/cpu/scaled_add.cpp").unlink,
        lambda: replace_in(project / "ops.yaml", "ops:", "# moves each line\nops:"),
        lambda: replace_in(project / "csrc/generated/stamp.cpp", "#include", "#include "),
        lambda: write(project, {"csrc/generated/.opgen-unfinished": ""}),
        lambda: write(templates, {"a.j2": "edited"}),
        (project / "python/mine/__init__.py").unlink,
    ):
        change()
        assert generates() and not generates()
    assert generates("--abi", "stable")


def test_git_knows_the_generated_files_and_no_others(project):
    run("git", "init", cwd=project)
    paths = list(snapshot(project))
    lines = run("git", "check-attr", "linguist-generated", "--", *paths, cwd=project).splitlines()
    marked = {line.split(":")[0] for line in lines if line.endswith(": set")}
    assert marked == generated(project).keys()


def test_a_gitattributes_of_the_users_stays(project):
    write(project, {"csrc/generated/.gitattributes": "* -diff"})
    assert invoke(project, "generate") == "up to date\n"
    assert (project / "csrc/generated/.gitattributes").read_text() == "* -diff"
