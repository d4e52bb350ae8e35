"""`opgen check --against`."""

import re
import shutil
import sys

import pytest
import yaml

from support.commands import invoke
from support.projects import ROOT, replace_in, run, snapshot, write
from support.released import RELEASED

PLAIN = "f(Tensor x) -> Tensor"
RULES = {"x": "T[N, D]", "result": "T[N]"}


def project(*ops, **top):
    entries = [{"func": PLAIN} | op for op in ops]
    return yaml.safe_dump({"namespace": "m", **top, "ops": entries}, sort_keys=False)


@pytest.fixture
def check(tmp_path):
    """Compares two files, or two entries of one op, and returns the listed changes."""

    def compare(old, new, code):
        old, new = (one if isinstance(one, str) else project(one) for one in (old, new))
        write(tmp_path, {"old.yaml": old, "ops.yaml": new})
        output = invoke(tmp_path, "check", "--against", "old.yaml", code=code)
        assert ("Breaking changes since" if code else "No breaking changes since") in output
        listed = output.partition("for you to judge")[0] if code else output
        return [line.strip() for line in listed.splitlines() if line.startswith("  ")]

    return compare


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("f(int a) -> int", "g(int a) -> int", "f: was removed"),
        ("f.one(int a) -> int", "f.two(int a) -> int", "f.one: was removed"),
        ("f(int a, int b) -> int", "f(int b) -> int", "argument 'a' was removed"),
        ("f(int a=1) -> int", "f(int b=1) -> int", "argument 'a' was removed or renamed"),
        ("f(int a) -> int", "f(int a, int b) -> int", "new argument 'b' has no default"),
        ("f(int a) -> int", "f(int a, *, int b) -> int", "new argument 'b' has no default"),
        ("f(int a) -> int", "f(float a) -> int", "'a' was int, and is float"),
        ("f(SymInt a) -> int", "f(int a) -> int", "was SymInt, and is int"),
        ("f(int? a) -> int", "f(int a) -> int", "was int?, and is int"),
        ("f(int[2] a) -> int", "f(int[3] a) -> int", "was int[2], and is int[3]"),
        ("f(Tensor[]? a) -> int", "f(Tensor[] a) -> int", "no longer takes None"),
        ("f(int a, int b) -> int", "f(int b, int a) -> int", "order was (a, b), and is (b, a)"),
        ("f(int a=1) -> int", "f(int b=1, int a=1) -> int", "order was (a), and is (b, a)"),
        ("f(int a=1) -> int", "f(int a=2) -> int", "had the default 1, and has 2"),
        ("f(Scalar a=1) -> int", "f(Scalar a=1.0) -> int", "had the default 1, and has 1.0"),
        ("f(int a=1) -> int", "f(int a) -> int", "lost its default"),
        ("f(int a) -> int", "f(*, int a) -> int", "is now keyword-only"),
        ("f(*, int a) -> int", "f(int a) -> int", "is no longer keyword-only"),
        ("f(Tensor a) -> ()", "f(Tensor! a) -> ()", "is now mutated"),
        ("f(Tensor! a) -> ()", "f(Tensor a) -> ()", "is no longer mutated"),
        ("f() -> Tensor", "f() -> (Tensor, Tensor)", "number of returns was 1"),
        ("f() -> Tensor", "f() -> Tensor?", "was Tensor, and is Tensor?"),
        ("f(Tensor! a) -> Tensor", "f(Tensor(v!) a) -> Tensor(v!)", "is an alias of 'a'"),
        ("f() -> (int a, int b)", "f() -> (int a, int c)", "return 'b' was renamed"),
        (
            "f(Tensor![] a) -> ()",
            "f(Tensor![] a, int b=1) -> ()",
            "hidden op _opgen_script_f: the",
        ),
    ],
)
def test_a_schema_that_breaks_callers(check, old, new, message):
    assert message in check({"func": old}, {"func": new}, code=1)[0]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("f(int a) -> int", "f(int a, int b=1, *, bool c=False) -> int"),
        ("f(int a, int[2] b) -> int", "f(SymInt a, SymInt[2] b) -> SymInt"),
        ("f(Tensor a, int b) -> Tensor", "f(Tensor? a, int b=1) -> Tensor out"),
        ("f(Tensor! a) -> ()", "m::f( Tensor(b!)  a ) -> ()"),
        ("f(Tensor(a!) x) -> Tensor(a!)", "f(Tensor(b!) x) -> Tensor(b!)"),
        ("f() -> (int, int)", "f() -> (int a, int b)"),
        (
            "f(float a=1, int[2] b=1, str c='x', ScalarType d=float) -> int",
            'f(float a=1.0, int[2] b=[1, 1], str c="x", ScalarType d=float32) -> int',
        ),
    ],
)
def test_a_schema_that_callers_cannot_tell_from_the_old(check, old, new):
    assert check({"func": old}, {"func": new}, code=0) == []


COMPOSITE = {"dispatch": {"CompositeImplicitAutograd": "k:f"}}
EVERYWHERE = {"dispatch": {"CompositeExplicitAutograd": "k:f"}}
GRADIENT = {"derivatives": {"x": "grad"}}
SAME = {"tensors": {"x": "T[N]", "result": "T[N]"}}
TWO = {"func": "f(Tensor x, Tensor y) -> Tensor"}
PAIR = {"func": "f(Tensor x) -> (Tensor a, Tensor b)"}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ({}, {"dispatch": ["CPU"]}, "f: no longer runs on CUDA"),
        ({"reference": "k:f", "fallback": ["devices"]}, {}, "no longer runs on XPU"),
        (SAME | {"dtypes": ["float", "half"]}, SAME | {"dtypes": "float"}, "dropped float16 for"),
        (SAME, SAME | {"dtypes": ["float"]}, "dropped every dtype but float32 for 'x'"),
        ({"tensors": {"x": "int32[N] | int64[N]"}}, {"tensors": {"x": "int64[N]"}}, "int32"),
        (TWO | {"host_ok": "y"}, TWO, "'y' may no longer stay on the CPU"),
        (GRADIENT, {}, "lost the gradient for 'x'"),
        (GRADIENT, {"derivatives": {"x": "non_differentiable"}}, "lost the gradient"),
        (GRADIENT, {"derivatives": {"x": "not_implemented"}}, "lost the gradient"),
        (GRADIENT | {"tangents": "auto"}, GRADIENT, "lost the forward-mode derivative"),
        (COMPOSITE, EVERYWHERE, "lost the gradient"),
        (
            PAIR | {"derivatives": {"x": "grad_a + grad_b"}},
            PAIR | {"derivatives": {"x": "grad_a", "b": "non_differentiable"}},
            "return 'b' is now non_differentiable",
        ),
        (SAME, {}, "torch.compile no longer takes it"),
        ({"onnx": "k:f"}, {}, "lost its `onnx`"),
        ({}, {"nondeterministic": "CUDA"}, "deterministic mode on CUDA"),
        (SAME | {"autogen": ["out"]}, SAME, "f.out: was removed"),
        (SAME | {"autogen": ["inplace"]}, SAME, "f_: was removed"),
        (
            SAME | {"autogen": ["out"], "structured": True},
            SAME | {"autogen": ["out"]},
            "hidden op _opgen_f_into: it is gone",
        ),
    ],
)
def test_a_lost_ability_breaks_callers_and_a_gained_one_does_not(check, old, new, message):
    assert message in check(old, new, code=1)[0]
    check(new, old, code=0)


def test_a_return_that_stops_following_its_input_breaks_callers(check):
    old = {"dtypes": ["float32", "float64"], "tensors": RULES}
    new = old | {"tensors": RULES | {"result": "float32[N]"}}
    assert check(old, new, code=1) == [
        "f: the return 'result' was float32, float64, and is float32"
    ]


def test_a_return_of_another_dtype_breaks_callers(check):
    old, new = ({"tensors": {"result": rule}} for rule in ("int64[1]", "int32[1]"))
    assert check(old, new, code=1) == ["f: the return 'result' was int64, and is int32"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ({"tensors": RULES}, {"tensors": RULES | {"x": "T[N, 4]"}}, "`T[N, D]`, and is `T[N, 4]`"),
        ({}, {"tensors": {"x": "float32[N]"}}, "rule for 'x' was absent"),
        (SAME, SAME | {"require": "N > 0"}, "now requires `N > 0`"),
        (
            SAME | {"require": ["N > 0", "N < 9"]},
            SAME | {"require": "N > 0"},
            "longer requires `N <",
        ),
        (
            SAME | {"let": {"most": 8}, "require": "N < most"},
            SAME | {"let": {"most": 4}, "require": "N < most"},
            "`N < most` uses a name whose meaning changed",
        ),
        (
            {"let": {"L": "N"}, "tensors": RULES | {"result": "T[L]"}},
            {"let": {"L": "D"}, "tensors": RULES | {"result": "T[L]"}},
            "is still `T[L]`",
        ),
        (
            TWO | {"tensors": {"x": "T[N]", "y": "T[M]"}},
            TWO | {"tensors": {"x, y": "T[K]"}},
            "rule for 'y'",
        ),
        ({"autocast": "fp32"}, {"autocast": "lower_precision"}, "autocast"),
        (SAME | {"batchable": "N"}, SAME, "DTensor"),
        ({}, {"tags": "cudagraph_unsafe"}, "now tagged cudagraph_unsafe"),
        (
            {"func": "f(Tensor x, int dim) -> Tensor"},
            {"func": "f(Tensor x, int dim) -> Tensor", "axes": {"dim": "x"}},
            "'dim' is now checked as an axis",
        ),
        ({"func": "f(*, int a, int b) -> ()"}, {"func": "f(*, int b, int a) -> ()"}, "C++ callers"),
        ({}, project({}, {"func": "f.two(Tensor y) -> int"}), "overload f.two may take its calls"),
    ],
)
def test_what_a_person_must_judge_is_listed_and_passes(check, old, new, message):
    (change,) = check(old, new, code=0)
    assert message in change


def test_another_way_to_write_the_same_op_is_no_change(check):
    old = {"tensors": RULES, "dtypes": ["float", "half"], "require": "N > 0 and D % 2 == 0"}
    new = {
        "func": "f(Tensor x) -> Tensor sums",
        "doc": "Sums.",
        "dispatch": {"CPU, CUDA": "k:f"},
        "let": {"odd": "Width%2"},
        "tensors": {"sums": "F[ Rows ]", "x": "F[Rows,Width]"},
        "dtypes": {"F": ["float16", "float32", "float64"]},
        "require": ["odd == 0", {"condition": "(Rows>0)", "message": "No rows."}],
    }
    assert check(old, project({"func": "g() -> ()"}, new), code=0) == []


def test_a_composite_that_gave_no_gradient_loses_none(check):
    assert len(check(COMPOSITE, EVERYWHERE | {"tensors": RULES | {"result": "bool[N]"}}, 0)) == 2


def test_a_variant_may_become_an_entry_unless_the_wrapper_changes(check):
    in_place = {"func": "f_(Tensor(a!) x) -> Tensor(a!)"}
    (change,) = check(SAME | {"autogen": "inplace"}, project(SAME, in_place), code=0)
    assert "f_: is no longer made by `autogen`" in change
    out = {"func": "f.out(Tensor x, *, Tensor(a!) out) -> Tensor(a!)"}
    assert "lost its `out=`" in check(SAME | {"autogen": "out"}, project(SAME, out), code=1)[0]
    assert "lost `f_out()`" in check(project(SAME, out), SAME | {"autogen": "out"}, code=1)[0]


@pytest.mark.parametrize("key", ["namespace", "package"])
def test_a_new_name_for_the_library_breaks_callers(check, key):
    assert f"the {key} was 'm', and is 'n'" in check({}, project({}, **{key: "n"}), code=1)


TYPED = """
namespace: m
types:
  Boxes: {dims: [4], metadata: [int side=1]}
  Spare: {}
ops:
  - func: f(Tensor x) -> Tensor
    types: {x: Boxes, result: Boxes}
    method: [clip]
"""


@pytest.mark.parametrize(
    ("old", "new", "code", "message"),
    [
        ("  Spare: {}\n", "", 1, "Spare: the type was removed"),
        ("[clip]", "[clamp]", 1, "Boxes: the method 'clip' was removed"),
        ("[4]", "[5]", 1, "`dims` was [4], and is [5]"),
        ("[4]", "[_, 4]", 1, "`dims` was [4], and is [_, 4]"),
        ("side=1", "side=1, str kind", 1, "new field 'kind' has no default"),
        (", result: Boxes", "", 1, "'result' was Boxes, and is a plain tensor"),
        ("[4], metadata: [", "[_], metadata: [str kind='a', ", 0, ""),
    ],
)
def test_typed_tensors(check, old, new, code, message):
    changes = check(TYPED, TYPED.replace(old, new), code)
    assert len(changes) == code and message in "".join(changes)


@pytest.mark.parametrize(
    "spec",
    [*sorted(RELEASED.glob("*/specs/*.yaml")), *sorted(RELEASED.glob("*/*/ops.yaml"))],
    ids=lambda spec: spec.relative_to(RELEASED).as_posix(),
)
def test_a_released_file_is_read_and_does_not_differ_from_itself(spec):
    output = invoke(ROOT, "check", str(spec), "--against", str(spec))
    assert output.endswith(f"No breaking changes since {spec}.\n")


def git(folder, *arguments):
    identity = ["-c", "user.name=a", "-c", "user.email=a@example.com", "-c", "commit.gpgSign=false"]
    return run("git", *identity, *arguments, cwd=folder)


def commit(folder, tag):
    git(folder, "add", "-A")
    git(folder, "commit", "-m", tag)
    git(folder, "update-ref", f"refs/tags/{tag}", "HEAD")


@pytest.fixture
def library(tmp_path):
    """A project in a subfolder of a repository. Since the tag v1, it has lost the op `deep`."""
    root = write(tmp_path / "repository", {"README": ""})
    git(root, "init")
    commit(root, "v0")
    files = {
        "ops.yaml": "namespace: m\ninclude: [./more/**/*.yaml, '*.yml']",
        "near.yml": "ops: [func: near() -> ()]",
        "more/top.yaml": "ops: [func: top() -> ()]",
        "more/a \u00e9/deep.yaml": "ops: [func: deep() -> ()]",
        "other/not_included.yml": "ops: [func: other() -> ()]",
        ".gitattributes": "* export-ignore",
    }
    folder = write(root / "the lib", files)
    commit(root, "v1")
    shutil.copytree(folder, tmp_path / "copy")
    shutil.rmtree(folder / "more/a \u00e9")
    return folder


@pytest.mark.parametrize("old", ["v1", "HEAD", "v1:the lib/ops.yaml", "../../copy"])
def test_included_files_come_from_the_earlier_version_too(library, old):
    before = snapshot(library.parent)
    output = invoke(library, "check", "--against", old, code=1)
    assert output == f"Breaking changes since {old}:\n  deep: was removed or renamed\n"
    assert snapshot(library.parent) == before


def test_the_repository_is_the_one_that_holds_the_file(library, tmp_path):
    assert "deep: was" in invoke(tmp_path, "check", str(library), "--against", "v1", code=1)


def test_a_link_is_followed_at_the_ref(library):
    (library / "ops.yaml").rename(library.parent / "real.yaml")
    (library / "ops.yaml").symlink_to("../real.yaml")
    commit(library, "v2")
    replace_in(library.parent / "real.yaml", "namespace: m", "namespace: n")
    assert "namespace was 'm'" in invoke(library, "check", "--against", "v2", code=1)


@pytest.mark.parametrize(
    ("old", "message"),
    [
        ("v9", "no commit named 'v9'. A shallow clone"),
        ("v0..v1", "no commit named"),
        ("^v1", "no commit named"),
        ("old.yaml", "'old.yaml' is not a file, and git has no commit"),
        ("more", "'more' has no ops.yaml"),
        ("v0", "the lib/ops.yaml is not a file at 'v0'"),
        ("v1:the lib", "the lib is not a file at 'v1'"),
        ("v1:../ops.yaml", "is not a file at 'v1'"),
        ("--output=x", "can't start with '-'"),
        ("", "--against is empty"),
        ("near.yml", "the earlier version, near.yml, is invalid"),
    ],
)
def test_an_earlier_version_that_cannot_be_read(library, old, message):
    assert message in invoke(library, "check", f"--against={old}", code=1)


def test_a_mistake_at_a_ref_is_shown_at_that_ref(library):
    replace_in(library / "more/top.yaml", "func", "fun")
    commit(library, "v2")
    replace_in(library / "more/top.yaml", "fun", "func")
    output = invoke(library, "check", "--against", "v2", code=1)
    assert output.startswith("v2:the lib/more/top.yaml:1:7: error")
    assert "v2, is invalid" in output


def test_without_a_repository_or_without_git(tmp_path, monkeypatch):
    write(tmp_path, {"ops.yaml": project({})})
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    assert "git finds no repository at" in invoke(tmp_path, "check", "--against", "v1", code=1)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "needs git" in invoke(tmp_path, "check", "--against", "v1", code=1)


def test_torch_is_not_imported(library):
    command = [sys.executable, "-X", "importtime", "-m", "opgen", "check", "--against", "v1"]
    output = run(*command, cwd=library, code=1)
    assert "deep: was removed" in output
    assert not re.search(r"\| +torch$", output, re.MULTILINE)


def test_the_example_in_the_docs(tmp_path):
    page = (ROOT / "docs/compatibility.md").read_text()
    lines = re.search(r"```diff\n(.*?)```", page, re.DOTALL)[1].splitlines()
    old, new = ("\n".join(x[1:] for x in lines if x[0] != other) for other in "+-")
    git(write(tmp_path, {"ops.yaml": old}), "init")
    commit(tmp_path, "v1.2")
    output = invoke(write(tmp_path, {"ops.yaml": new}), "check", "--against", "v1.2", code=1)
    assert f"$ opgen check --against v1.2\n{output}```" in page


def with_kernels(*kernels):
    items = [{"name": name, "kernel": f"k:{name}"} | more for name, more in kernels]
    return {"tensors": RULES, "dispatch": {"CPU": items}}


def test_lists_of_kernels(check):
    fast, slow = ("fast", {"when": "N > 8"}), ("slow", {})
    both, single = with_kernels(fast, slow), {"tensors": RULES, "dispatch": {"CPU": "k:slow"}}
    assert check(single, both, 0) == check(with_kernels(slow), both, 0) == []
    assert check(both, with_kernels(slow), 1) == ["f: `use_kernels` can no longer choose fast"]
    assert check(single, with_kernels(fast), 0) == ["f: its CPU kernels may take fewer calls"]
    assert check(with_kernels(fast), with_kernels(("fast", {"when": "N > 4"})), 0) == []
    named = with_kernels(("fast", {"when": "is_long"}))
    before, after = (named | {"let": {"is_long": f"N > {least}"}} for least in (3, 300))
    assert check(before, after, 0) == ["f: its CPU kernels may take fewer calls"]
    second = with_kernels(("plain", {"kernel": "reference", "when": "N > 3"}), slow)
    assert check(single, second | {"reference": "k:f", "nondeterministic": "CPU"}, 1) == [
        "f: now raises in deterministic mode on CPU"
    ]


def test_what_saves_memory(check):
    two = {"func": "f(Tensor x) -> (Tensor y, Tensor s)"}
    assert check(two, two | {"saved": ["s"]}, 1) == [
        "f: `saved` changed, so its function returns other results"
    ]
    asks = two | {"dispatch": {"CPU": "k:f(x, needs_grad(x))"}}
    plain = two | {"dispatch": {"CPU": "k:f"}}
    assert check(plain, asks, 0) == []
    assert "hidden op _opgen_f_inner" in check(asks, plain, 1)[0]
    step = {"func": "f(Tensor! x) -> ()"}
    assert (
        "can't write to a leaf" in check(step | {"derivatives": "non_differentiable"}, step, 1)[0]
    )
