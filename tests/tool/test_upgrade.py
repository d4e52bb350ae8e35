"""What a release wrote can still be read, and one `opgen generate` replaces it."""

import json
import shutil
from dataclasses import asdict

import pytest

from opgen.build.manifest import read_manifest
from support.commands import invoke
from support.projects import python_in, snapshot
from support.released import RELEASED, project_of_0_1_0, project_of_0_2_0

MANIFEST = "native/generated/manifest.json"


def stale(folder):
    return [path for path, text in snapshot(folder).items() if b"a stale file" in text]


def as_read_by_0_2_0(path):
    """Its backend takes fields from the top and from `options.more`, and skips other keys."""
    content = json.loads(path.read_text())
    return content | content["options"].pop("more", {})


@pytest.mark.parametrize("name", ["faults", "lie", "showcase", "vision"])
def test_a_file_of_version_1_generates(tmp_path, name):
    shutil.copy(RELEASED / f"0.1.0/specs/{name}.yaml", tmp_path / "ops.yaml")
    assert "written" in invoke(tmp_path, "generate")


@pytest.mark.parametrize("name", ["released", "zoo"])
def test_the_files_of_0_1_0_go_and_the_users_stay(tmp_path, name):
    project = project_of_0_1_0(name, tmp_path)
    users = {path: text for path, text in snapshot(project).items() if "generated/" not in path}
    runtime = project / "csrc/generated/opgen"
    shutil.copy(runtime / "values.ipp", runtime / "my_values.ipp")
    invoke(project, "generate")
    assert stale(project) == ["csrc/generated/opgen/my_values.ipp"]
    assert users.items() <= snapshot(project).items()
    assert invoke(project, "generate", "--check") == "up to date\n"


def test_the_files_of_0_2_0_go(tmp_path):
    project = project_of_0_2_0(tmp_path)
    invoke(project, "generate")
    assert stale(project) == []


def test_nothing_in_a_manifest_of_0_2_0_is_lost():
    project = RELEASED / "0.2.0/moved"
    manifest = read_manifest(project, "native/generated")
    read = vars(manifest) | {"kernels": list(map(asdict, manifest.kernels))}
    written = as_read_by_0_2_0(project / MANIFEST)
    del written["note"]
    assert written == {key: read[key] for key in written}


def test_the_backend_of_0_2_0_finds_what_it_reads_after_regenerating(tmp_path):
    project = project_of_0_2_0(tmp_path)
    old = as_read_by_0_2_0(project / MANIFEST)
    invoke(project, "generate")
    new = as_read_by_0_2_0(project / MANIFEST)
    assert {key: type(new[key]) for key in old} == {key: type(old[key]) for key in old}
    # It refuses a kernel with any other key.
    assert [kernel.keys() for kernel in new["kernels"]] == [k.keys() for k in old["kernels"]]
    for key in old.keys() - {"note", "opgen_version", "files", "sources", "kernels", "stubs"}:
        assert new[key] == old[key], key
    # It goes on to load these from among the new files.
    backend = "native/generated/backend/opgen_backend"
    for path in (f"{backend}/extension.py", f"{backend}/add_generated.py"):
        assert path in new["files"]
    assert "src/outer/moved_ops/_generated/_runtime/spec_file.py" in new["files"]


def test_the_backend_of_0_2_0_can_load_the_new_extension_beside_its_own_modules(tmp_path):
    """It has imported these two before it regenerates, so they have only its names."""
    script = """
        import sys
        sys.path.insert(0, "csrc/generated/backend")
        from opgen_backend import layout, manifest
        known = "BINARY BUILD_FOLDER GENERATED MANIFEST PYTHON UNFINISHED"
        known += " BuildError ExpectedKernel Manifest read_manifest"
        for module in (layout, manifest):
            for name in [n for n in vars(module) if n not in known.split() and n[0] != "_"]:
                delattr(module, name)
        from opgen_backend import extension
        print(extension.requirements())
        """
    invoke(tmp_path, "init", "--vendor", "mine")
    assert python_in(tmp_path / "mine", script) == "[]\n"


def test_every_schema_of_0_2_0_is_still_registered(tmp_path):
    """Saved TorchScript and exported programs call ops by these, the hidden ones included."""
    project = shutil.copytree(RELEASED / "0.2.0/hidden", tmp_path / "hidden")
    invoke(project, "generate")
    registered = python_in(project, (RELEASED / "0.2.0/schemas.py").read_text()).splitlines()
    released = (RELEASED / "0.2.0/schemas.txt").read_text().splitlines()
    if not hasattr(pytest.importorskip("torch").Tag, "inplace"):
        released += (RELEASED / "0.2.0/schemas_without_inplace_tag.txt").read_text().splitlines()
    assert len(released) > 20
    assert [schema for schema in released if schema not in registered] == []
