"""Mistakes in lists of kernels, in layouts, and in what saves memory."""

import pytest

from support.commands import invoke
from support.marked import only_error

HEAD = "namespace: m\nbuild: {headers: [<k.h>]}\nops:\n"
RULES = "\n  dtypes: [float16, float32]\n  tensors:\n    x, y: T[N, D]"
OP = f"- func: f(Tensor x, bool flag, int n) -> Tensor y{RULES}"
TWO = "- func: f(Tensor x) -> (Tensor y, Tensor? s)\n  tensors:\n    x, y: T[N]"
PLAIN = "- func: f(Tensor x, Tensor w) -> Tensor y"
WRITES = "\n- func: g_(Tensor(a!) a, Tensor b) -> Tensor(a!)"


def listed(*items, key="CPU", op=OP):
    """Each item is its other keys, with `; ` for a new line. The kernels are a, b and so on."""
    text = f"{op}\n  dispatch:\n    {key}:"
    for name, item in zip("abcd", items, strict=False):
        mark, item = ("‸", item[1:]) if item.startswith("‸") else ("", item)
        lines = [*filter(None, item.split("; "))]
        defaults = {"name": name, "kernel": f"k_{name}"}
        lines += [f"{k}: {v}" for k, v in defaults.items() if f"{k}: " not in item]
        text += f"\n      - {mark}" + "\n        ".join(lines)
    return text


def ruled(rule, more=""):
    return f"- func: f(Tensor x) -> Tensor\n  {more}tensors:\n    x: {rule}\n    result: like(x)"


# `‸` marks where the error must point.
@pytest.mark.parametrize(
    ("ops", "message"),
    [
        (listed("when: N > 1", "‸name: a"), "a kernel named 'a' is already on line 10"),
        (listed("when: N > 1", "‸name: A"), "already on line"),
        (listed("name: ‸a-b"), "can't be a kernel's name"),
        (listed("", "‸when: N > 1"), "'b' can never be reached"),
        (listed("when: N > 1", "‸when: D > 2 and N > 1"), "never be reached"),
        (listed("when: D <= 256", "‸when: D < 128"), "never be reached"),
        (listed("when: D <= 256", "‸instances: {D: [64, 128]}; kernel: k<D>"), "never be reached"),
        (listed("dtypes: float16", "dtypes: float32", "‸"), "'c' can never be reached"),
        (listed("when: flag", "when: not flag", "‸"), "'c' can never be reached"),
        (listed("‸when: N == 1 and N == 2"), "never be reached"),
        (listed("kernel: p:a", "‸kernel: p:b; needs: triton"), "never be reached"),
        (listed("when: ‸K > 1"), "unknown name 'K'"),
        (listed("when: ‸y.dim() > 1"), "unknown name 'y'"),
        (listed("when: ‸N"), "expected a condition"),
        (listed("name: a; ‸dtypes: [float64]"), "the op refuses float64"),
        (listed("name: a; ‸needs: triton"), "a C++ kernel runs without Python"),
        (listed("kernel: p:a; needs: ‸triton>=3"), "not a module's name"),
        (listed("name: a; ‸archs: [9.0a]"), "only a CUDA kernel in C++ has `archs`"),
        (listed("kernel: p:a; ‸sources: a.cu", key="CUDA"), "only a CUDA kernel in C++"),
        (listed("archs: [‸sm_90]", key="CUDA"), "write it like 8.0, 9.0a"),
        (listed("kernel: k<‸D>(x)"), "for which values of D"),
        (listed("kernel: k<‸x>(x)"), "expected an integer"),
        (listed("instances: {‸D: [1]}"), "not in the kernel's template"),
        (listed("instances: {D: [1, ‸two]}; kernel: k<D>"), "'two' is not an integer"),
        (
            listed(f"instances: {{D: {[*range(40)]}, n: {[*range(26)]}}}; kernel: k<‸D, n>"),
            "past the limit of 1,000 instances",
        ),
        (listed("kernel: ‸''"), "not a function's name"),
        (
            f"- ‸func: f(Tensor x, {', '.join(f'int a{i}' for i in range(63))}) -> ()\n"
            "  dispatch:\n    CPU: p:a(x, needs_grad((x)))",
            "past the limit of 64 arguments",
        ),
        (f"{OP}\n  derivatives: non_differentiable\n  autogen: ‸inplace", "the op is outside it"),
        (listed("name: a; ‸kernal: k"), "did you mean 'kernel'"),
        (listed("", key="‸Meta"), "there can be only one"),
        (listed("kernel: p:a") + "\n  inline: [‸CPU]", "remove `inline`"),
        (listed("") + "\n- func: ‸use_kernels(Tensor x) -> Tensor", "of its own"),
        (f"{OP}\n  dispatch:\n    CPU: [‸reference]", "the op has no `reference`"),
        (f"{OP}\n  dispatch:\n    CPU: [‸fast]", "needs a name"),
        (f"{OP}\n  dispatch:\n    CPU: ‸[]", "the list has no kernel"),
        (f"{OP}\n  require: ‸capability() > 80", "only a kernel's `when`"),
        (ruled("aligned(T[N], ‸12)"), "a power of two"),
        (ruled("aligned(T[N], ‸128)"), "up to 64 bytes"),
        (ruled("‸aligned(T[N])"), "write `aligned(T[N, D], 16)`"),
        (ruled("‸rows(T[N]) | int8[N]"), "arrives in one layout"),
        (ruled("rows(T[N])", "strided: [‸x]\n  "), "and keep its strides"),
        (ruled("aligned(T[N], 16)", "dispatch: {CPU: 'p:a'}\n  inline: ‸CPU\n  "), "no address"),
        (f"{TWO}\n    s: T[N]\n  saved: [‸x]", "not a new tensor that the op returns"),
        (f"{TWO}\n    s: T[N]\n  ‸saved: [y, s]", "would return nothing"),
        (f"{TWO}\n    s: T[N]\n  saved: [s]\n  autogen: ‸out", "has `saved` results"),
        (f"{TWO}\n    s: like(x) if ‸needs_grad(x) else None", "rule of a `saved` result"),
        (f"{OP}\n  require: ‸needs_grad(x)", "rule of a `saved` result"),
        (f"{OP}\n  dispatch:\n    CPU: p:a(x, ‸needs_grad(n))", "takes a tensor argument"),
        (
            f"{TWO}\n    s: like(x) if needs_grad(x) and N > 1 else None\n  saved: s\n"
            "  derivatives:\n    x: grad * ‸s",
            "'s' may be None here",
        ),
        (f"{PLAIN}\n  derivatives:\n    x: ‸grad.mul_(w)\n    w: grad", "only what it `reuse`s"),
        (f"{PLAIN}\n  derivatives:\n    x: g_(‸grad, w)\n    w: grad{WRITES}", "pass `reuse(x)`"),
        (
            f"{PLAIN}\n  derivatives:\n    x: ‸reuse(grad * w)\n    w: grad",
            "one tensor of the call",
        ),
        (f"{PLAIN}\n  derivatives:\n    x: ‸reuse(grad).set_(w)\n    w: grad", "in this way"),
        (f"{PLAIN}\n  tangents:\n    y: ‸reuse(x).mul_(x_t)", "still in use"),
        (f"{PLAIN}\n  derivatives: non_differentiable\n  ‸tangents: auto", "remove `tangents`"),
        ("- func: f(int a) -> int n\n  tensors:\n    n: ‸dynamic(a)", "return a `SymInt`"),
        ("- func: f(int a) -> SymInt n\n  tensors:\n    n: ‸a + 1", "write `dynamic(N)`"),
    ],
)
def test_a_mistake_is_pointed_at(tmp_path, ops, message):
    assert message in only_error(tmp_path, "check", f"{HEAD}{ops}\n")


@pytest.mark.parametrize(
    "ops",
    [
        listed("when: D < 128", "when: D <= 128", "when: D > 128 or flag", ""),
        listed("when: D in (64, 128)", "instances: {D: [64, 96]}; kernel: k<D>"),
        listed("dtypes: float16", "when: N > 1", "dtypes: float32"),
        listed("kernel: p:a; needs: triton", "kernel: p:b"),
        listed("", "kernel: p:b", key="CUDA"),  # a build may have no CUDA
        listed("archs: [9.0a]", "archs: [9.0a]; nvcc_flags: -DA", "", key="CUDA"),
        f"{PLAIN}\n  derivatives:\n    x, w: reuse(grad)\n"
        "- func: reuse(Tensor g) -> (Tensor, Tensor)",
    ],
)
def test_these_are_no_mistakes(tmp_path, ops):
    (tmp_path / "ops.yaml").write_text(f"{HEAD}{ops}\n")
    assert "warning" not in invoke(tmp_path, "generate")


def test_without_a_binary_a_kernel_after_one_in_cpp_is_reached(tmp_path):
    (tmp_path / "ops.yaml").write_text(HEAD + listed("", "kernel: p:b"))
    assert "never be reached" in invoke(tmp_path, "check", code=1)
    assert "f   CPU     b       Python  always" in invoke(tmp_path, "check", "--abi", "python")
