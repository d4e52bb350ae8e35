import os
import sys
from pathlib import Path

import pytest

from opgen.emit.templating import MARK
from opgen.model.layout import GENERATED, UNFINISHED
from support.commands import invoke
from support.corpus import native_schemas, spec_of
from support.projects import ROOT, opgen, replace_in, run, snapshot, write

SPEC = "namespace: m\nops:\n- func: f(Tensor x) -> Tensor\n- func: g.out(Tensor x) -> Tensor\n"


@pytest.fixture
def project(tmp_path):
    invoke(write(tmp_path, {"ops.yaml": SPEC}), "generate")
    return tmp_path


def stamps(folder):
    return {path: path.stat().st_ino for path in folder.rglob("*") if path.is_file()}


def test_every_generated_file_says_so(project):
    for path, content in snapshot(project).items():
        assert (MARK.encode() in content) == ("generated/" in path), path


def test_output_does_not_depend_on_the_hash_seed_or_the_folder(tmp_path):
    for seed in "12":
        write(tmp_path / seed, {"ops.yaml": (ROOT / "tests/projects/zoo/ops.yaml").read_text()})
        opgen("generate", tmp_path / seed / "ops.yaml", env={"PYTHONHASHSEED": seed})
    assert snapshot(tmp_path / "1") == snapshot(tmp_path / "2")


@pytest.mark.parametrize("command", ["generate", "check"])
def test_torch_is_not_imported(project, command):
    output = run(sys.executable, "-X", "importtime", "-m", "opgen", command, cwd=project)
    assert " opgen.cli" in output
    assert " torch\n" not in output


def test_only_what_changed_is_rewritten(project):
    before = stamps(project)
    assert invoke(project, "generate") == "up to date\n"
    replace_in(project / "ops.yaml", "ops:\n", "ops:\n- func: first() -> ()\n")
    invoke(project, "generate")
    changed = {path.name for path, stamp in before.items() if stamps(project)[path] != stamp}
    in_python = {"_ops.py", "__init__.py", "_torchscript.py"}
    assert changed == {"stamp.cpp", "sources.cmake", "manifest.json", *in_python}


def test_check_reports_and_writes_nothing(project):
    assert invoke(project, "generate", "--check") == "up to date\n"
    (project / "csrc/generated/ops/f.cpp").write_text("edited")
    before = snapshot(project)
    assert "stale: csrc/generated/ops/f.cpp" in invoke(project, "generate", "--check", code=1)
    assert snapshot(project) == before


def test_orphans_go_and_the_users_files_stay(project):
    mine = ["csrc/cpu/g_out.cpp", "csrc/cuda/f.cu", "python/m/__init__.py", "csrc/generated/notes"]
    write(project, dict.fromkeys(mine, "mine"))
    replace_in(project / "ops.yaml", "- func: g.out(Tensor x) -> Tensor", "package: renamed")
    invoke(project, "generate")
    assert not list(project.glob("csrc/generated/*/g_out.*"))
    assert not (project / "python/m/_generated").exists()
    assert [(project / path).read_text() for path in mine] == ["mine"] * 4


def test_a_named_kernel_gets_no_stub(tmp_path):
    write(tmp_path, {"ops.yaml": SPEC + "  dispatch: {CPU: old::g}"})
    invoke(tmp_path, "generate")
    assert os.listdir(tmp_path / "csrc/cpu") == ["f.cpp"]


def test_a_generated_folder_of_another_tool_is_left_alone(tmp_path):
    write(tmp_path, {"ops.yaml": SPEC, "csrc/generated/stamp.cpp": "theirs"})
    assert "opgen did not write" in invoke(tmp_path, "generate", code=1)
    assert len(snapshot(tmp_path)) == 2


def test_nothing_is_written_through_a_link_that_leads_out(tmp_path):
    project = write(tmp_path / "project", {"ops.yaml": SPEC})
    (tmp_path / "outside").mkdir()
    (project / "python").symlink_to(tmp_path / "outside")
    assert "leads out of the project" in invoke(project, "generate", code=1)
    assert os.listdir(tmp_path / "outside") == []


@pytest.mark.parametrize("writes", [0, 3, 30])
def test_an_interrupted_run_leaves_whole_files_and_the_next_succeeds(project, writes, monkeypatch):
    whole = snapshot(project)
    folder = write(project / "again", {"ops.yaml": SPEC})
    countdown, replace = iter(range(writes)), Path.replace

    def interrupted(path, target):
        if next(countdown, None) is None:
            raise KeyboardInterrupt
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", interrupted)
        invoke(folder, "generate", code=1)
    written = snapshot(folder)
    written.pop(f"{GENERATED}/{UNFINISHED}", None)
    assert written.items() < whole.items()
    invoke(folder, "generate")
    assert snapshot(folder) == whole


def test_all_of_torchs_own_schemas_generate(tmp_path):
    schemas = native_schemas()
    assert len(schemas) > 2400
    invoke(write(tmp_path, {"ops.yaml": spec_of(schemas, "namespace: corpus")}), "generate")
    assert len(os.listdir(tmp_path / "csrc/generated/ops")) == len(schemas)
    for name in ("__init__.py", "_ops.py"):
        compile((tmp_path / "python/corpus/_generated" / name).read_text(), name, "exec")
