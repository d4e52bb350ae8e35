"""opgen removes and overwrites only what it wrote."""

import shutil
from pathlib import Path

import pytest

from opgen.emit.templating import MARK
from support.commands import invoke
from support.projects import replace_in, snapshot, write

F, G = "- func: f(Tensor x) -> Tensor\n", "- func: g(Tensor x) -> Tensor\n"
SPEC = f"namespace: m\nops:\n{F}"
COPY = f"// {MARK}\n// and edited\n"
MANIFEST = "csrc/generated/manifest.json"


@pytest.fixture
def project(tmp_path):
    invoke(write(tmp_path / "project", {"ops.yaml": SPEC}), "generate")
    return tmp_path / "project"


def refusal(folder, *arguments):
    before = snapshot(folder)
    output = invoke(folder, *arguments or ["generate"], code=1)
    assert snapshot(folder) == before
    return output


def assert_is_as_if_new(project):
    fresh = write(project.parent / "fresh", {"ops.yaml": (project / "ops.yaml").read_text()})
    invoke(fresh, "generate")
    assert snapshot(project) == snapshot(fresh)


@pytest.mark.parametrize("has_manifest", [True, False])
@pytest.mark.parametrize("edit", ["", "package: other\n", "generated_dir: gen\n"])
def test_an_edited_copy_stays(project, has_manifest, edit):
    copies = ["csrc/generated/ops/f_mine.cpp", "python/m/_generated/_ops.old.py"]
    write(project, dict.fromkeys(copies, COPY) | {"ops.yaml": edit + SPEC})
    if not has_manifest:
        (project / MANIFEST).unlink()
    invoke(project, "generate")
    assert [(project / path).read_text() for path in copies] == [COPY, COPY]
    assert invoke(project, "generate", "--check") == "up to date\n"


def test_a_copy_that_stays_is_named(project):
    write(project, {"csrc/generated/ops/mine.cpp": COPY})
    assert "csrc/generated/ops/mine.cpp" in invoke(project, "generate")


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("csrc/generated/ops/g.cpp", "mine"),
        ("csrc/generated/ops/g.cpp", COPY),
        ("csrc/generated/ops/g.cpp/notes", "mine"),
        ("csrc/generated/ops/f.cpp", "mine"),
        ("python/m/_generated/_ops.py", "mine"),
        (MANIFEST, '{"of": "another tool"}'),
    ],
)
def test_a_file_in_the_way_is_named_and_stays(project, path, text):
    write(project, {path: text, "ops.yaml": SPEC + G})
    for flags in ([], ["--force"]):
        assert path.removesuffix("/notes") in refusal(project, "generate", *flags)


def test_a_link_in_the_way_stays(project):
    write(project, {"mine.cpp": COPY, "ops.yaml": SPEC + G})
    (link := project / "csrc/generated/ops/g.cpp").symlink_to(project / "mine.cpp")
    assert "csrc/generated/ops/g.cpp" in refusal(project)
    assert link.is_symlink()


def test_a_file_that_took_the_place_of_a_generated_one_outlives_its_op(project):
    write(project, {"csrc/generated/ops/f.cpp": "mine", "ops.yaml": SPEC.replace(F, G)})
    invoke(project, "generate")
    assert (project / "csrc/generated/ops/f.cpp").read_text() == "mine"


@pytest.mark.parametrize(
    ("head", "named"),
    [
        ("generated_dir: inner", "inner/"),
        ("generated_dir: inner/csrc", "inner/csrc/"),
        ("generated_dir: inner/csrc/generated", "inner/ops.yaml"),
        ("generated_dir: inner/csrc/generated/more", "inner/ops.yaml"),
        ("generated_dir: inner/python/m/_generated", "inner/"),
        ("python_dir: inner/python", "inner/ops.yaml"),
    ],
)
def test_the_folders_of_a_project_further_down_are_refused(tmp_path, head, named):
    write(tmp_path, {"inner/ops.yaml": SPEC + G, "ops.yaml": f"{head}\n{SPEC}"})
    invoke(tmp_path / "inner", "generate")
    assert named in refusal(tmp_path)


def test_the_folder_of_a_project_further_up_is_refused(tmp_path):
    outer = f"generated_dir: inner/csrc/generated\n{SPEC}{G}"
    invoke(write(tmp_path, {"inner/ops.yaml": SPEC, "ops.yaml": outer}), "generate")
    assert "../ops.yaml" in refusal(tmp_path / "inner")


def test_a_project_that_was_put_in_a_generated_folder_stays(project):
    invoke(inner := write(project / "csrc/generated/trial", {"ops.yaml": SPEC}), "generate")
    before = snapshot(inner)
    invoke(write(project, {"ops.yaml": SPEC + G}), "generate")
    assert snapshot(inner) == before


@pytest.mark.parametrize(
    "damage",
    [
        lambda project: (project / MANIFEST).unlink(),
        lambda project: write(project, {MANIFEST: ""}),
        lambda project: write(project, {"csrc/generated/ops/f.cpp": ""}),
        lambda project: replace_in(project / MANIFEST, '  "abi"', '<<<<<<< HEAD\n  "abi"'),
        lambda project: replace_in(project / MANIFEST, '"options": {', '"options": "", "x": {'),
        lambda project: shutil.rmtree(project / "csrc/generated"),
        lambda project: shutil.rmtree(project / "python/m/_generated"),
    ],
    ids=["missing", "empty", "empty source", "conflict", "wrong type", "no C++", "no Python"],
)
def test_damaged_or_partial_output_is_mended(project, damage):
    damage(project)
    invoke(write(project, {"ops.yaml": SPEC + G}), "generate")
    assert_is_as_if_new(project)


@pytest.mark.parametrize(
    ("old", "new", "head"),
    [("csrc/generated", "gen", "generated_dir: gen"), ("python/m", "python/n", "package: n")],
)
def test_a_folder_that_the_user_moved_is_still_opgens(project, old, new, head):
    (project / old).rename(project / new)
    invoke(write(project, {"ops.yaml": f"{head}\n{SPEC}{G}"}), "generate")
    assert invoke(project, "generate") == "up to date\n"


@pytest.mark.parametrize("head", ["", "package: other\n"])
def test_what_interrupted_runs_wrote_is_still_opgens(project, monkeypatch, head):
    replace = Path.replace

    def interrupted(path, target):
        if target.name == "manifest.json":
            raise KeyboardInterrupt
        return replace(path, target)

    def with_op(schema):
        return f"{SPEC}- func: {schema} -> Tensor\n  dispatch: {{CPU: mine}}\n"

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", interrupted)
        for spec in (head + with_op("g(Tensor x)"), with_op("h(Tensor x)")):
            invoke(write(project, {"ops.yaml": spec}), "generate", code=1)
    invoke(write(project, {"ops.yaml": with_op("h(Tensor y)")}), "generate")
    (project / "python/other/__init__.py").unlink(missing_ok=True)  # a stub, which is the user's
    assert_is_as_if_new(project)


def test_a_manifest_that_lists_a_file_elsewhere_removes_nothing_there(project):
    write(project.parent, {"outside.cpp": COPY})
    replace_in(project / MANIFEST, '"files": [', '"files": ["../outside.cpp", "ops.yaml", ')
    invoke(project, "generate")
    assert (project.parent / "outside.cpp").exists() and (project / "ops.yaml").exists()


def test_a_copy_of_the_binary_stays_when_the_binary_goes(project):
    names = ["_opgen_C.abi3.so", "_opgen_C.cpython-311-x86_64-linux-gnu.so", "_opgen_C.good.so"]
    write(project / "python/m", dict.fromkeys(names, "binary"))
    invoke(write(project, {"ops.yaml": f"package: other\n{SPEC}"}), "generate")
    assert [path.name for path in project.glob("python/m/*.so")] == ["_opgen_C.good.so"]


def test_a_library_that_another_build_made_stays(project, monkeypatch):
    monkeypatch.setattr(
        "opgen.project.steps.compile_project", lambda manifest, _: manifest.package_dir
    )
    monkeypatch.setenv("CXX", "not-needed")
    write(project, {"build/libm.so": "from CMake"})
    assert "build/libm.so" in invoke(project, "build", "--library", code=1)
    assert (project / "build/libm.so").read_text() == "from CMake"
