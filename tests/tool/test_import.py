"""`opgen import`, on modules that need no compiler."""

import shutil
from functools import partial

import pytest
import yaml

from opgen.spec.analysis.project import read_project
from support.commands import invoke
from support.importing import import_pybind
from support.projects import ROOT, opgen, snapshot, write

CATCH_ALL = {
    "csrc/cpu/pool.h": "Tensor pool_cpu(Tensor x, std::string mode);",
    "csrc/pool.cpp": """
        PyMODINIT_FUNC PyInit__pool_cpu(void) { return NULL; }
        Tensor sum(Tensor x) { return x.is_cuda() ? x.sum() : pool_cpu(x, "sum"); }
        static auto registry = torch::RegisterOperators().op("fakes::catch_all", &sum);
    """,
}


@pytest.fixture(scope="module")
def draft(tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("fakes"), CATCH_ALL)
    shutil.copy(ROOT / "tests/projects/fakes.py", folder)
    return opgen("import", "fakes", "--namespace", "fakes", cwd=folder)


@pytest.fixture
def drafted(draft):
    """Each op's text, by name."""
    entries = [f"  - func{entry}" for entry in draft.split("\n  - func")[1:]]
    return {yaml.safe_load(entry)[0]["func"].partition("(")[0]: entry for entry in entries}


def test_a_draft_generates_as_it_is(draft, tmp_path):
    invoke(write(tmp_path, {"ops.yaml": draft}), "generate")
    assert "def window(" in (tmp_path / "python/fakes/_generated/__init__.py").read_text()


@pytest.mark.parametrize(
    ("op", "rules"),
    [
        ("gate", "x: T[*S, 2 * D]; result: T[*S, D]"),
        ("norm", "x: T[*S, D]; weight: T[D]; bias: T[D]; out: like(x); rstd: float32[*S]"),
        ("keep", "boxes: T[N, 4]; scores: U[N]; result: int64[dynamic()]"),
        ("window", "x: T[N, D]; result: T[N, (D - size) // stride + 1, size]"),
        (
            "segments",
            "lengths: T[D]; offsets: int32[D + 1];"
            " result: (T if dtype is None else dtype)[D, *size]",
        ),
        ("mix", "x: T[...]; y: T[...]; result: like(x)"),
        ("unchecked", "x: T[*S]; result: like(x)"),
        ("concrete", "x: T[N, D]; result: T[D, 3 * N]"),
        ("divides", "x: T[D]; result: T[D // groups]"),
    ],
)
def test_rules_come_from_the_fake_kernel(drafted, op, rules):
    (entry,) = yaml.safe_load(drafted[op])
    assert "; ".join(f"{name}: {rule}" for name, rule in entry["tensors"].items()) == rules


@pytest.mark.parametrize(
    ("op", "why"),
    [
        ("along", "fit only some calls"),
        ("flagged", "twice=True"),
        ("grouped", "it also takes"),
        ("transposed", "isn't contiguous"),
        ("no_fake", "with rules for x, result"),
        ("explicit", "with rules for x, result"),
    ],
)
def test_rules_that_would_be_wrong_or_unfounded_stay_a_todo(drafted, op, why):
    assert "tensors" not in yaml.safe_load(drafted[op])[0]
    assert why in " ".join(drafted[op].replace("#", "").split())


def test_what_a_fake_kernel_leaves_open_is_marked(drafted):
    assert "dtypes: [float16, float32]" in drafted["norm"]
    assert "eps=1e-06" in drafted["norm"]
    assert "TODO" not in drafted["norm"]
    assert "TODO: rules for table" in drafted["unchecked"]
    assert "TODO: `dtypes`" in drafted["unchecked"]
    assert "groups must divide the length" in drafted["divides"]


def test_each_kernel_keeps_its_key_and_name(drafted):
    found = {op: yaml.safe_load(text)[0]["dispatch"] for op, text in drafted.items()}
    assert found["implicit"] == {"CompositeImplicitAutograd": "fakes:kernel"}
    assert found["explicit"] == {"CompositeExplicitAutograd": "fakes:kernel"}
    assert found["keep"] == {"CUDA": "fakes:kernel"}
    assert found["decorated"] == {"CPU": "fakes:decorated"}
    assert "derivatives" not in drafted["decorated"]


def test_a_catch_all_becomes_a_kernel_for_each_device(drafted):
    kernels = {"CPU": 'pool_cpu(x, "sum")', "CUDA": "sum"}
    assert yaml.safe_load(drafted["catch_all"]) == [
        {"func": "catch_all(Tensor x) -> Tensor", "dispatch": kernels}
    ]
    assert "TODO" not in drafted["implicit"]


@pytest.fixture
def pybind(tmp_path):
    return partial(import_pybind, tmp_path)


@pytest.mark.parametrize(
    ("signature", "schema"),
    [
        ("(arg0: at::Tensor, arg1: int) -> at::Tensor", "(Tensor arg0, int arg1) -> Tensor"),
        (
            "(a: typing.SupportsInt | typing.SupportsIndex,"
            " b: typing.SupportsFloat | typing.SupportsIndex = 1e-05) -> bool",
            "(int a, float b=1e-05) -> bool",
        ),
        (
            "(a: Optional[torch.Tensor], b: torch.Tensor | None = None) -> List[torch.Tensor]",
            "(Tensor? a, Tensor? b=None) -> Tensor[]",
        ),
        (
            "(a: collections.abc.Sequence[typing.SupportsInt] = [1, 2], *, b: str = 'x, #y: (')"
            " -> tuple[torch.Tensor, int]",
            '(int[] a=[1, 2], *, str b="x, #y: (") -> (Tensor, int)',
        ),
        (
            '(a: typing.Annotated[collections.abc.Sequence[int], "FixedSize(2)"], b: List[int[3]],'
            " c: Tuple[int, int], /, d: torch.dtype = torch.float16) -> None",
            "(int[2] a, int[3] b, int[2] c, ScalarType d=float16) -> ()",
        ),
        ("(a: int = 1, b: float = inf) -> float", "(int a, float b) -> float"),
    ],
)
def test_a_pybind11_signature_becomes_a_schema(pybind, signature, schema):
    assert yaml.safe_load(pybind([f"f{signature}\n"]))["ops"][0]["func"] == f"f{schema}"


def test_overloads_and_functions_that_no_schema_fits(pybind):
    overloaded = "f(*args, **kwargs)\nOverloaded function.\n\n"
    overloaded += "1. f(x: torch.Tensor) -> None\n\nFirst.\n\n2. f(x: int) -> int\n"
    others = ["g(mode: bound.Mode = <Mode.a: 0>) -> None\n", "h(*args) -> None\n", "i(x)"]
    text = pybind([overloaded, *others])
    ops = read_project(text.encode()).ops
    assert [(op.schema.full_name, op.doc) for op in ops] == [("f", "First."), ("f.overload2", "")]
    assert "must write to a tensor" in text
    assert text.count("# Left out") == 3
    assert "no type for bound.Mode" in text


def test_a_docstring_stays_text(pybind):
    doc = 'a: b # c\n  - func: evil() -> ()\n"\\ \u00e9\u2028\U0001f600 {{ x }}'
    (op,) = read_project(pybind([f"f() -> int\n\n{doc}\n"]).encode()).ops
    assert op.doc == doc


SOURCES = {
    "ext/bind.cpp": """
        // m.def("blur", &wrong);
        void fill(const Tensor& x, Tensor& out);
        Tensor sum_cuda(Tensor x);
        using namespace img;
        PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
          m.def("blur", &blur_any, "Blur.");
          m.def("fill", torch::wrap_pybind_function(fill));
          m.def("sum", &sum_cuda);
          m.def("anon", [](Tensor x) { return x; });
        }
    """,
    "ext/blur.h": "namespace img {\nTensor blur_any(const Tensor &image, int radius = f(1, 2));\n}",
    "ext/fill.cpp": "void fill(const Tensor& x, Tensor& out) { if (x) { fill(x, out); } }",
    "ext/sum.cu": "Tensor sum_cuda(Tensor x) { return x; }",
    "another_framework/fill.h": "void fill(const Array& x, Array& out);",
    "another_framework/fill.cpp": "void fill(const Array& x, Array& out) {}",
}
FUNCTIONS = [
    "blur(arg0: torch.Tensor, arg1: int) -> torch.Tensor\n",
    "fill(arg0: torch.Tensor, arg1: torch.Tensor) -> None\n",
    "sum(x: torch.Tensor) -> torch.Tensor\n",
    "anon(x: torch.Tensor) -> torch.Tensor\n",
]


def test_the_sources_give_functions_names_and_headers(pybind, tmp_path):
    write(tmp_path, SOURCES)
    text = pybind(FUNCTIONS, "--namespace", "img")
    found = yaml.safe_load(text)
    assert found["build"] == {
        "headers": ["ext/blur.h", "ext/fill.cpp"],
        "cuda_headers": ["ext/bind.cpp"],
    }
    assert [(op["func"], op["dispatch"]) for op in found["ops"]] == [
        ("blur(Tensor image, int radius) -> Tensor", {"CPU, CUDA": "img::blur_any"}),
        ("fill(Tensor x, Tensor! out) -> ()", {"CPU, CUDA": "fill"}),
        ("sum(Tensor x) -> Tensor", {"CUDA": "sum_cuda"}),
        ("anon(Tensor x) -> Tensor", {"CPU, CUDA": "anon"}),
    ]
    assert text.count("real name") == 1
    assert text.count("CompositeImplicitAutograd if it only calls other ops") == 3


@pytest.mark.parametrize(("names", "is_marked"), [("yx", True), ("xy", False), ("ab", False)])
def test_names_that_a_binding_puts_in_another_order_are_marked(pybind, tmp_path, names, is_marked):
    source = """
        Tensor minus(Tensor x, Tensor y) { return x - y; }
        PYBIND11_MODULE(bound, m) { m.def("minus", &minus); }
    """
    write(tmp_path, {"minus.cpp": source})
    text = pybind([f"minus({names[0]}: torch.Tensor, {names[1]}: torch.Tensor) -> torch.Tensor\n"])
    assert ("check the names" in text) == is_marked


def test_a_templates_instance_keeps_its_arguments(pybind, tmp_path):
    source = """
        template <int N> Tensor pad(Tensor x) { return x; }
        PYBIND11_MODULE(bound, m) { m.def("pad2d", &pad<2>); }
    """
    write(tmp_path, {"pad.cpp": source})
    (op,) = yaml.safe_load(pybind(["pad2d(arg0: torch.Tensor) -> torch.Tensor\n"]))["ops"]
    assert op == {"func": "pad2d(Tensor x) -> Tensor", "dispatch": {"CPU": "pad<2>"}}


MINE = "- func: mine() -> int  # why\n  doc: |\n    Text.\n    # more\n  dispatch: {CPU: 'a:b'}"


@pytest.mark.parametrize(
    "rest",
    [
        "",
        "ops: []  # none yet\nbuild:\n",
        "build:\n    libraries: [m]  # maths\n\n# The ops.\nops:",
        f"build:\n  headers: a.h\nops:\n{MINE}\n\n# At the end.\nversion: 1\n",
        "build: {headers: [a.h,]}\nops:\n    " + MINE.replace("\n", "\n    "),
        "build:\r\n  headers:\r\n  - a.h\r\n  # - b.h\r\nops:\r\n  # none\r\n",
    ],
)
def test_into_adds_to_a_file_and_loses_nothing(pybind, tmp_path, rest):
    spec, before = write(tmp_path, SOURCES) / "ops.yaml", f"# Mine.\nnamespace: img\n{rest}"
    spec.write_bytes(before.encode())
    old = read_project(spec.read_bytes())
    assert "ops added: 1" in pybind(FUNCTIONS, "--into", "ops.yaml", "--op", "bl*")
    assert "ops added: 3" in pybind([*FUNCTIONS, "bad(x: dict) -> None"], "--into", "ops.yaml")
    after = spec.read_bytes()
    new = read_project(after)
    assert [op.doc for op in new.ops[: len(old.ops)]] == [op.doc for op in old.ops]
    assert [op.schema.name for op in new.ops[len(old.ops) :]] == ["blur", "fill", "sum", "anon"]
    assert new.build["headers"] == (*old.build["headers"], "ext/blur.h", "ext/fill.cpp")
    assert new.build["cuda_headers"] == ("ext/bind.cpp",)
    assert all(line.partition("#")[2] in after.decode() for line in before.splitlines())
    assert (b"\r\n" in after) == ("\r" in before)
    pybind([*FUNCTIONS, "bad(x: dict) -> None"], "--into", "ops.yaml")
    assert spec.read_bytes() == after


def test_into_adds_no_header_that_a_glob_has(pybind, tmp_path):
    write(tmp_path, SOURCES | {"ops.yaml": "namespace: img\nbuild:\n  headers: [ext/*.cpp]\n"})
    pybind(FUNCTIONS, "--into", "ops.yaml")
    build = yaml.safe_load((tmp_path / "ops.yaml").read_text())["build"]
    assert build == {"headers": ["ext/*.cpp", "ext/blur.h"]}


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        ("namespace: img", ["--namespace", "other"], "is 'img'"),
        ("namespace: img", ["--op", "blurr"], "did you mean 'blur'"),
        ("namespace: img\nops: [{func: f() -> ()}]", [], "Write it as a block"),
        ("namespace: img\nopps:", [], "ops.yaml:2:1: error"),
    ],
)
def test_into_writes_nothing_when_it_refuses(pybind, tmp_path, text, arguments, message):
    before = snapshot(write(tmp_path, {"ops.yaml": text}))
    assert message in pybind(FUNCTIONS, "--into", "ops.yaml", *arguments, code=1)
    assert snapshot(tmp_path) == before


def test_a_printed_draft_starts_as_the_empty_file_here_does(pybind, tmp_path):
    top = "namespace: img\npackage: pictures  # mine\n"
    write(tmp_path, {"ops.yaml": top})
    assert pybind(FUNCTIONS).startswith(top)
    assert "has no pybind11 function" in pybind([], code=1)
