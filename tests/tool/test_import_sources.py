"""What `opgen import` reads from a repository's sources: devices, headers and mutation."""

import itertools
import types

import pytest
import yaml

from opgen.importing.cpp_search import Sources
from support.commands import invoke
from support.importing import import_module, import_pybind
from support.projects import write

torch = pytest.importorskip("torch")

IMPLICIT = "CompositeImplicitAutograd"
KERNELS = {
    "csrc/cpu/k.h": "Tensor k_cpu(Tensor x, int64_t n);\nTensor short_cpu(Tensor x);",
    "csrc/cuda/k.h": "Tensor k_cuda(Tensor x, int64_t n);\nTensor launch(Tensor x);",
    "csrc/cuda/k.cu": "Tensor launch(Tensor x) { return x; }\nint area(int n) { return n; }",
    "csrc/checks.h": """
        #define CHECK_GPU(x) TORCH_CHECK(x.device().is_cuda(), "no")
        #define CHECK_INPUT(x) \\
          CHECK_GPU(x)
        #define CHECK_HOST(x) TORCH_CHECK(!x.device().is_cuda(), "no")
    """,
}
NUMBERS = itertools.count()


def comments(text):
    return " ".join(text.replace("#", "").split())


@pytest.fixture
def registered(tmp_path):
    """Drafts the op `f`, of a build that has kernels for these keys. `NS` is its namespace."""
    namespace = f"sources{next(NUMBERS)}"
    library = torch.library.Library(namespace, "DEF")

    def draft(source, keys=(IMPLICIT,), *arguments):
        write(tmp_path, KERNELS | {"csrc/f.cpp": source.replace("NS", namespace)})
        library.define("f(Tensor _0, int _1) -> Tensor _0")
        for key in keys:
            library.impl("f", lambda x, n: x, key)
        return import_module(tmp_path, types.ModuleType(namespace), *arguments)

    draft.namespace = namespace
    return draft


def catch_all(body, before=""):
    function = f"API Tensor f(Tensor x, int64_t n) {{\n{body}\n}}"
    return f'{before}\n{function}\nauto r = torch::RegisterOperators().op("NS::f", &f);'


BOTH = {"CPU": "k_cpu", "CUDA": "k_cuda"}
CHOICE = """
  if (x.device().is_cuda()) {
#ifdef WITH_CUDA
    return k_cuda(x, n);
#else
    AT_ERROR("Not compiled with CUDA }");
#endif
  } else {
    return k_cpu(x, n);
  }
"""


@pytest.mark.parametrize(
    ("body", "dispatch"),
    [
        (CHOICE, BOTH),
        ("if (!x.is_cuda()) return k_cpu(std::move(x), n);\nreturn k_cuda(x, n);", BOTH),
        ("return x.device().type() == at::kCPU ? k_cpu(x, n) : ::k_cuda(x, n);", BOTH),
        (CHOICE.replace("k_cpu(x, n)", "short_cpu(x)"), BOTH | {"CPU": "short_cpu(x)"}),
        (CHOICE.replace("k_cpu(x, n)", "k_cpu(x, n + 1)"), BOTH | {"CPU": "f"}),
        (CHOICE.replace("return k_cpu(x, n)", 'AT_ERROR("no")'), {"CUDA": "k_cuda"}),
        (CHOICE.replace("return k_cuda(x, n)", "TORCH_CHECK(false)"), {"CPU": "k_cpu"}),
        ("n += 1;" + CHOICE, {"CPU, CUDA": "f"}),
        ("CHECK_INPUT(x); x.data_ptr(); return x;", {"CUDA": "f"}),
        ("CHECK_HOST(x); x.data_ptr(); return x;", {"CPU": "f"}),
        ("CHECK_HOST(x); std::vector<int> area(n); return x;", {"CPU": "f"}),
        ("return launch(x.contiguous());", {"CUDA": "f"}),
        ("auto s = at::cuda::getCurrentCUDAStream(); return x;", {"CUDA": "f"}),
        ("return k_cpu(x, n) * 2;", {"CPU": "f"}),
        ("return n ? f(x.cpu(), n - 1) : x * 2;", {IMPLICIT: "f"}),
        ('TORCH_WARN("no data_ptr, nor k_cuda()"); return x;', {IMPLICIT: "f"}),
        ("if (x.is_cuda()) { return x * 2; } else { return x + x; }", {IMPLICIT: "f"}),
    ],
)
def test_a_catch_all_gets_the_devices_that_its_body_shows(registered, body, dispatch):
    text = registered(catch_all(body))
    (op,) = yaml.safe_load(text)["ops"]
    assert op == {"func": "f(Tensor x, int n) -> Tensor", "dispatch": dispatch}
    assert "check the devices" not in text


@pytest.mark.parametrize(
    ("body", "keys"),
    [
        ("x.data_ptr<float>()[0] = 1; return x;", "CPU"),
        ("if (n && x.is_cuda()) return k_cuda(x, n); return k_cpu(x, n);", "CPU, CUDA"),
        ("if (x.is_cpu()) { x = x.cuda(); } return k_cuda(x, n);", "CPU, CUDA"),
    ],
)
def test_devices_that_are_a_guess_are_marked(registered, body, keys):
    text = registered(catch_all(body))
    assert yaml.safe_load(text)["ops"][0]["dispatch"] == {keys: "f"}
    assert "TODO: check the devices" in text


def test_check_no_longer_says_that_a_catch_all_will_compile(registered, tmp_path):
    text = registered(catch_all(CHOICE))
    build = yaml.safe_load(text)["build"]
    assert build == {"headers": ["csrc/cpu/k.h"], "cuda_headers": ["csrc/cuda/k.h"]}
    assert "no: needs result rules" in invoke(write(tmp_path, {"ops.yaml": text}), "check")


def test_a_step_before_a_kernel_is_not_lost(registered, tmp_path):
    write(tmp_path, {"csrc/stale.h": "Tensor f(Tensor x, double n);"})
    text = registered(catch_all(CHOICE.replace("return k_cpu", "if (n) fail();\nreturn k_cpu")))
    found = yaml.safe_load(text)
    assert found["ops"][0]["dispatch"] == {"CPU": "f", "CUDA": "k_cuda"}
    assert found["build"]["headers"] == ["csrc/f.cpp"]
    assert "on CPU, f calls k_cpu, but first does this: if (n) fail();" in comments(text)


def test_an_autograd_function_and_random_numbers_are_pointed_out(registered):
    function = """
        struct F : public torch::autograd::Function<F> {
          static Tensor forward(AutogradContext* ctx, Tensor x) { return short_cpu(at::rand(x)); }
        };
    """
    text = registered(catch_all("return F::apply(x);", function))
    assert yaml.safe_load(text)["ops"][0]["dispatch"] == {"CPU": "f"}
    assert "F::apply records no gradient" in comments(text)
    assert "nondeterministic_seeded" in text


@pytest.mark.parametrize(
    ("bound", "dispatch"),
    [
        ("[](Tensor x, int64_t n) { return k_cpu(x, n); }", {"CPU": "k_cpu"}),
        ("[](Tensor x, int64_t n) -> Tensor { return k_cpu(x, 2 * n); }", ["CPU"]),
        (f"[](Tensor x, int64_t n) {{{CHOICE}}}", BOTH),
    ],
)
def test_a_lambda_is_read_too(registered, bound, dispatch):
    text = registered(f'TORCH_LIBRARY(NS, m) {{ m.def("f", {bound}); }}')
    (op,) = yaml.safe_load(text)["ops"]
    assert op == {"func": "f(Tensor x, int n) -> Tensor", "dispatch": dispatch}


FOR_CUDA = """
#ifdef WITH_CUDA
TORCH_LIBRARY_IMPL(NS, CUDA, m) { m.impl("f", &k_cuda); m.impl("g", &launch); }
#endif
"""


@pytest.mark.parametrize(
    ("source", "keys", "dispatch"),
    [
        ('TORCH_LIBRARY_IMPL(NS, CPU, m) { m.impl("f", &k_cpu); }', ["CPU"], BOTH),
        ('TORCH_LIBRARY(NS, m) { m.def("f", &k_cpu); }', [IMPLICIT], BOTH),
        ("", [], {"CUDA": "k_cuda"}),
    ],
)
def test_a_build_without_cuda_keeps_the_cuda_of_its_sources(registered, source, keys, dispatch):
    text = registered(source + FOR_CUDA, keys)
    found = yaml.safe_load(text)
    assert [op["dispatch"] for op in found["ops"]] == [dispatch]
    assert found["build"]["cuda_headers"] == ["csrc/cuda/k.h"]
    assert "only in a build with CUDA" in comments(text) and "# - func: g(...)" in text


def test_a_device_that_opgen_cannot_leave_out_of_a_build_is_a_todo(registered):
    text = registered('TORCH_LIBRARY_IMPL(NS, MPS, m) { m.impl("f", &k_mps); }', ["CPU"])
    assert "TODO: csrc/f.cpp registers a kernel for MPS" in text


def test_a_header_that_both_devices_need_is_not_only_for_cuda(registered, tmp_path):
    spec = f"namespace: {registered.namespace}\nbuild:\n  cuda_headers: [csrc/c*/k.h]\n"
    write(tmp_path, {"ops.yaml": spec})
    output = registered(catch_all(CHOICE), [IMPLICIT], "--into", "ops.yaml")
    assert "move csrc/cpu/k.h to `build.headers`" in output
    assert (tmp_path / "ops.yaml").read_text().startswith(f"{spec}ops:")


F = "f(arg0: torch.Tensor, arg1: int) -> torch.Tensor\n"


def pybind(folder, source, docstring=F):
    return import_pybind(write(folder, KERNELS | {"csrc/f.cpp": source}), [docstring])


@pytest.mark.parametrize(
    ("body", "keys", "key_of_header", "is_guess"),
    [
        ("CHECK_INPUT(x); return x;", "CUDA", "cuda_headers", False),
        ("return launch(x);", "CUDA", "cuda_headers", False),
        ("CHECK_HOST(x); return x;", "CPU", "headers", False),
        ("return elsewhere(x);", "CPU, CUDA", "headers", True),
    ],
)
def test_a_pybind11_function_claims_only_its_devices(tmp_path, body, keys, key_of_header, is_guess):
    source = f'Tensor f(Tensor x, int n) {{ {body} }}\nPYBIND11_MODULE(b, m) {{ m.def("f", &f); }}'
    text = pybind(tmp_path, source)
    found = yaml.safe_load(text)
    assert found["ops"][0]["dispatch"] == {keys: "f"}
    assert found["build"] == {key_of_header: ["csrc/f.cpp"]}
    assert ("check the devices" in text) == is_guess


def test_a_pybind11_module_that_differs_with_cuda(tmp_path):
    source = """
        PYBIND11_MODULE(b, m) {
        #if !defined(USE_CUDA)
          m.def("f", &k_cpu);
        #else
          m.def("f", &k_cuda);
          m.def("g", &launch);
        #endif
        }
    """
    text = pybind(tmp_path, source)
    assert [op["dispatch"] for op in yaml.safe_load(text)["ops"]] == [BOTH]
    assert "# - func: g(...)" in text


def wrapper(call, imports="import bound", mutated='{"out"}'):
    decorator = f'@torch.library.custom_op("a::b", mutates_args={mutated})'
    return f"{imports}\n{decorator}\ndef wrapper(out, x):\n    {call}\n"


@pytest.mark.parametrize(
    ("python", "arguments"),
    [
        (wrapper("bound.f(x, out)"), "Tensor a, Tensor!? b"),
        (wrapper("gpu.f(out.view(-1), x)", "import lib.bound as gpu"), "Tensor! a, Tensor? b"),
        (wrapper("g(x, b=out)", "from .bound import f as g"), "Tensor a, Tensor!? b"),
        (
            wrapper("bound.f(x, out)", "from . import bound", "('x', 'out')"),
            "Tensor! a, Tensor!? b",
        ),
        (
            "def w(y, z): bound.f(y, z)\nregister(op_func=w, mutates_args=['z'])",
            "Tensor a, Tensor!? b",
        ),
        (wrapper("torch.f(x, out)"), "Tensor a, Tensor? b"),
        (wrapper("bound.f(x, out.clone())"), "Tensor a, Tensor? b"),
        (wrapper("bound.f(*x, out)"), "Tensor a, Tensor? b"),
        (wrapper("bound.f(x, out"), "Tensor a, Tensor? b"),
    ],
)
def test_mutates_args_marks_what_a_wrapper_passes_on(tmp_path, python, arguments):
    write(tmp_path, {"lib/ops.py": python})
    text = import_pybind(tmp_path, ["f(a: torch.Tensor, b: torch.Tensor | None) -> int\n"])
    assert yaml.safe_load(text)["ops"][0]["func"] == f"f({arguments}) -> int"


def test_mutates_args_overrules_a_reference_that_is_not_const(tmp_path):
    source = 'void f(Tensor& a, const Tensor& b);\nPYBIND11_MODULE(b, m) { m.def("f", &f); }'
    write(tmp_path, {"lib/ops.py": wrapper("bound.f(x, out)")})
    text = pybind(tmp_path, source, "f(arg0: torch.Tensor, arg1: torch.Tensor) -> None\n")
    assert yaml.safe_load(text)["ops"][0]["func"] == "f(Tensor a, Tensor! b) -> ()"
    assert "`!`" not in text and "must write" not in text


@pytest.mark.parametrize(
    "source",
    [
        "auto f(Tensor x) noexcept -> std::tuple<Tensor, int> { return x; }",
        'const char* doc = R"x(a " { /* )" )x";\nTensor f(Tensor x);\n/* */',
        "void g() {\n#ifdef A\nif (a) {\n#else\nif (b) {\n#endif\n}\n}\nTensor f(Tensor x);",
        "__global__ void g() {}\nvoid h() { g<<<1, 2>>>(); }\nLIB_API Tensor\nf(Tensor x);",
    ],
)
def test_a_declaration_is_found_after_awkward_cpp(tmp_path, source):
    (found,) = Sources(write(tmp_path, {"a.cpp": source})).declarations("f", "a.cpp")
    assert found.names == ["x"]


def test_a_schema_may_be_a_raw_string(tmp_path):
    source = 'TORCH_LIBRARY(a, m) { m.def(R"(\n  f(str s="x") -> ()\n)", &g); }'
    (found,) = Sources(write(tmp_path, {"a.cpp": source})).bindings
    assert (found.name, found.function) == ("f", "g")
