"""Installing opgen, and projects made with it, into environments that have only torch."""

import shutil
import sys
import zipfile

import pytest
import torch

from support.projects import fresh_clone, opgen, replace_in, run, write

CALL = "import my_ops, torch; print(my_ops.scaled_add(torch.ones(()), torch.ones(())).item())"
PIN = f"Requires-Dist: torch=={torch.__version__.partition('+')[0]}\n"


@pytest.fixture
def project(tmp_path):
    opgen("init", "my-ops", cwd=tmp_path)
    return fresh_clone(tmp_path / "my-ops")


def metadata_of(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return archive.read(next(n for n in archive.namelist() if "/METADATA" in n)).decode()


@pytest.mark.parametrize("source", ["wheel", "sdist"])
def test_opgen_installs_as_the_tool_alone(bare, sources, source):
    bare.install(sources[source], env=bare.variables | {"CXX": "no-compiler"})
    assert not list(bare.folder.glob("lib/*/site-packages/opgen_vision"))
    (metadata,) = bare.folder.glob("lib/*/site-packages/opgen-*/METADATA")
    assert "Requires-Dist: jinja2" in metadata.read_text()
    assert "Requires-Dist: torch" not in metadata.read_text()
    bare.run("opgen", "init", "--python", "my-ops")
    assert bare.run(bare.python, "-c", CALL, cwd=bare.folder / "my-ops/python").endswith("2.0\n")
    assert 'OPGEN = ""' in (bare.folder / "my-ops/opgen_build.py").read_text()


@pytest.mark.toolchain
def test_a_config_setting_adds_the_vision_ops_to_opgens_wheel(sources, tmp_path):
    shutil.unpack_archive(sources["sdist"], tmp_path)
    (folder,) = tmp_path.iterdir()
    build = (sys.executable, "-m", "build", "--no-isolation", "--wheel")
    assert "Set it to on or off" in run(*build, "-Cvision=maybe", cwd=folder, code=1)
    run(*build, "-Cvision=on", cwd=folder, env={"OPGEN_SKIP_BUILD": "1"})
    (wheel,) = folder.glob("dist/*.whl")
    assert "opgen_vision/_generated/_ops.py" in zipfile.ZipFile(wheel).namelist()
    assert "Requires-Dist: torch" in metadata_of(wheel)
    assert "no C++ compiler" in run(*build, "-Cvision=on", cwd=folder, env={"CXX": "nope"}, code=1)


def test_after_an_edit_pip_install_is_all_that_it_takes(bare, sources, project):
    bare.install(sources["wheel"])
    bare.install("-e", project)
    assert run("git", "status", "--short", cwd=project) == ""
    assert "1 passed" in bare.run(bare.python, "-m", "pytest", cwd=project)
    replace_in(project / "ops.yaml", "a=1.0", "a=5.0")
    bare.install("-e", project, "--config-settings", "editable_mode=strict")
    assert bare.run(bare.python, "-c", CALL).endswith("6.0\n")

    replace_in(project / "ops.yaml", "a * grad", "grad.nope()")
    assert "older than its ops.yaml" in bare.run(bare.python, "-c", CALL, code=1)
    assert "ops.yaml:17:10: error" in bare.install("-e", project, code=1)


@pytest.mark.parametrize("kind", ["sdist", "wheel"])
def test_what_is_shipped_installs_where_opgen_is_absent(bare, quick_build, project, kind):
    run(sys.executable, "-m", "build", "--no-isolation", f"--{kind}", cwd=project, env=quick_build)
    (shipped,) = project.glob("dist/*")
    bare.install(shipped)
    shutil.rmtree(project)
    assert bare.run(bare.python, "-c", CALL).endswith("2.0\n")
    assert PIN in next(bare.folder.glob("lib/*/site-packages/my_ops-*/METADATA")).read_text()


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_a_git_url_brings_the_opgen_that_it_names(bare, sources, tmp_path, installer):
    bare.install(sources["git"])
    assert "each build installs opgen from" in bare.run(
        "opgen", "init", "--python", tmp_path / "my-ops"
    )
    bare.run(bare.python, "-m", "pip", "uninstall", "--yes", "opgen")
    url = f"git+file://{fresh_clone(tmp_path / 'my-ops')}"
    if installer == "pip":
        bare.install(url)
    else:
        install = ("pip", "install", "--no-deps", "--no-cache", "-p", bare.python)
        bare.run(sys.executable, "-m", "uv", *install, url)
    assert bare.run(bare.python, "-c", CALL).endswith("2.0\n")


def test_a_clone_with_no_opgen_in_reach_says_what_to_install(bare, project):
    assert "csrc/generated is missing. To generate it, put opgen on PATH" in bare.install(
        project, code=1
    )
    assert run("git", "status", "--short", "--ignored", cwd=project) in ("", "!! __pycache__/\n")


def test_a_vendored_project_needs_opgen_only_after_a_change(bare, tmp_path):
    opgen("init", "--vendor", "my-ops", cwd=tmp_path)
    bare.install(project := fresh_clone(tmp_path / "my-ops"))
    assert bare.run(bare.python, "-c", CALL).endswith("2.0\n")
    replace_in(project / "ops.yaml", "a=1.0", "a=5.0")
    assert "run `opgen generate ops.yaml`" in bare.install(project, code=1)


def test_a_draft_of_torchvisions_ops_generates(tmp_path):
    pytest.importorskip("torchvision")
    ops = ("--op", "nms", "--op", "roi_align")
    draft = opgen("import", "torchvision", "--namespace", "torchvision", *ops)
    assert "result: T[M, D, pooled_height, pooled_width]" in draft
    assert "- func: nms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor" in draft
    assert "# TODO: `derivatives`" in draft
    opgen("generate", cwd=write(tmp_path, {"ops.yaml": draft}))
    assert (tmp_path / "csrc/cpu/roi_align.cpp").exists()
    wrong = opgen("import", "torchvision", "--namespace", "vision", code=1)
    assert "torchvision." in wrong.partition("It adds ops to")[2]
