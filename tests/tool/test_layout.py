"""Projects in folders of their own choice, in several files, side by side, and renamed."""

import pytest

from support.commands import invoke
from support.projects import replace_in, snapshot, write

OP = "- func: f(Tensor x) -> Tensor\n"


def test_the_output_goes_where_it_is_told(tmp_path):
    spec = f"namespace: m\npython_dir: .\ngenerated_dir: native/gen\nops:\n{OP}"
    invoke(write(tmp_path, {"ops.yaml": spec}), "generate")
    assert {"m/_generated/_ops.py", "native/gen/ops/f.cpp"} <= snapshot(tmp_path).keys()
    assert '#include "../../native/gen/kernels/f.h"' in (tmp_path / "csrc/cpu/f.cpp").read_text()
    replace_in(tmp_path / "ops.yaml", "native/gen", "other")
    invoke(tmp_path, "generate")
    assert not (tmp_path / "native").exists()
    assert '#include "../../other/kernels/f.h"' in (tmp_path / "csrc/cpu/f.cpp").read_text()


def test_an_included_file_has_its_own_positions_and_counts_for_staleness(tmp_path):
    more = "ops:\n- func: g(Tensor x) -> Tensor\n  derivatives: {x: f(grad)}\n"
    write(
        tmp_path, {"ops.yaml": f"namespace: m\ninclude: [a/*.yaml]\nops:\n{OP}", "a/g.yaml": more}
    )
    invoke(tmp_path, "generate")
    assert (tmp_path / "csrc/generated/ops/g.cpp").exists()
    replace_in(tmp_path / "a/g.yaml", "f(grad)", "2 * grad")
    invoke(tmp_path, "generate", "--check", code=1)
    for text, error in {
        more.replace("f(grad)", "h(grad)"): "a/g.yaml:3:20: error: 'h' is not an op",
        f"ops:\n{OP}": "already defined on line 4 of the main file",
        "include: [b.yaml]": "a/g.yaml:1:1: error: an included file can't have `include`",
    }.items():
        assert error in invoke(write(tmp_path, {"a/g.yaml": text}), "check", code=1)


@pytest.mark.parametrize(
    ("head", "shared"),
    [
        ("namespace: b", "`generated_dir`"),
        ("namespace: b\npackage: a\ngenerated_dir: gen", "`package`"),
        ("namespace: a\npackage: b\ngenerated_dir: gen", "`namespace`"),
    ],
)
def test_a_second_file_does_not_take_the_place_of_the_first(tmp_path, head, shared):
    write(tmp_path, {"ops.yaml": f"namespace: a\nops:\n{OP}", "b.yaml": f"{head}\nops:\n{OP}"})
    invoke(tmp_path, "generate")
    before = snapshot(tmp_path)
    error = invoke(tmp_path, "generate", "b.yaml", code=1)
    assert f"b.yaml and ops.yaml have the same {shared}." in error
    assert snapshot(tmp_path) == before


def test_two_files_live_side_by_side(tmp_path):
    second = f"namespace: b\ngenerated_dir: csrc/b\nops:\n{OP.replace('f(', 'g(')}"
    write(tmp_path, {"ops.yaml": f"namespace: a\nops:\n{OP}", "b.yaml": second})
    for flags in ([], ["--check"]):
        for spec in ("ops.yaml", "b.yaml"):
            invoke(tmp_path, "generate", spec, *flags)
    assert {"csrc/generated/ops/f.cpp", "csrc/b/ops/g.cpp"} <= snapshot(tmp_path).keys()


def test_after_a_renaming_what_was_generated_goes_and_the_users_files_are_named(tmp_path):
    invoke(write(tmp_path, {"ops.yaml": f"namespace: a\nops:\n{OP}"}), "generate")
    write(tmp_path, {"csrc/cpu/f.cpp": "// mine", "ops.yaml": "namespace: b\nops:\n" + OP})
    replace_in(tmp_path / "ops.yaml", "f(", "g(")
    assert "no longer asks for csrc/cpu/f.cpp, which is yours" in invoke(tmp_path, "generate")
    assert (tmp_path / "csrc/cpu/f.cpp").read_text() == "// mine"
    assert not (tmp_path / "csrc/cuda/f.cu").exists() and not (tmp_path / "python/a").exists()
