"""Installing opgen, and projects made with it, into environments that have only torch."""

import shutil

import pytest

from support.projects import opgen, replace_in, write

CALL = "import my_ops, torch; print(my_ops.scaled_add(torch.ones(()), torch.ones(())).item())"


@pytest.fixture
def project(tmp_path):
    opgen("init", "my-ops", cwd=tmp_path)
    return tmp_path / "my-ops"


@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_opgen_installs_and_works_outside_its_checkout(bare, sources, source):
    bare.install(sources[source], env=bare.variables | {"OPGEN_SKIP_BUILD": "1"})
    assert not list(bare.folder.glob("lib/*/site-packages/opgen_vision"))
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
    assert "ops.yaml:17:10: error" in bare.install("-e", project, code=1)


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
    ops = ("--op", "nms", "--op", "roi_align")
    draft = opgen("import", "torchvision", "--namespace", "torchvision", *ops)
    assert "result: T[M, D, pooled_height, pooled_width]" in draft
    assert "- func: nms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor" in draft
    assert "# TODO: `derivatives`" in draft
    opgen("generate", cwd=write(tmp_path, {"ops.yaml": draft}))
    assert (tmp_path / "csrc/cpu/roi_align.cpp").exists()
    wrong = opgen("import", "torchvision", "--namespace", "vision", code=1)
    assert "torchvision." in wrong.partition("It adds ops to")[2]
