import random
import re

import pytest

from opgen.emit.project import emit
from opgen.spec import limits
from opgen.spec.analysis.project import read_project
from opgen.spec.diagnostics import InvalidProject
from support.commands import invoke
from support.marked import only_error, write_marked
from support.projects import ROOT

RULES = "\n  tensors:\n    x: T[H, W]\n    y: T[H, W]\n    result: T[H, W]"
OP = "- func: f(Tensor x, Tensor y) -> Tensor"
CALL = f"{OP}\n  dispatch:\n    CPU: "
AXIS = "- func: f(Tensor x, Tensor y, int dim) -> Tensor"
WRITE = "- func: f(Tensor! x, Tensor y) -> ()"
ITEMS = "- func: f(Tensor?[] xs, Tensor w) -> Tensor[]\n  derivatives:\n    w: grad[0]\n    xs: "
PLAIN = "\n  reference: a:b\n  "
COMPOSITE = "dispatch: {Composite%sAutograd: 'a:c'}"
LIST = "- func: f(Tensor[] xs) -> Tensor[]\n  tensors:"


# `‸` marks where the error must point.
@pytest.mark.parametrize(
    ("ops", "message"),
    [
        (f"{OP}{RULES}\n  shardable: [H, ‸V]", "'V' is not a dim of any input"),
        (f"{OP}{RULES}\n  shardable: [‸...]", "'...' is not a dim of any input"),
        (f"{OP}{RULES}\n  flops: 2 * ‸HW", "unknown name 'HW'"),
        (f"{OP}{RULES}\n  flops: ‸x.shape", "expected an integer"),
        (f"{OP}\n  {COMPOSITE % 'Implicit'}\n  ‸flops: 1", "the ops inside"),
        (f"{OP}\n  ‸flops: 1\n{OP.replace('f(', 'f.b(')}", "can't tell this op from 'f.b'"),
        (f"{OP}\n  onnx: ‸plain.f", "not a Python function's name"),
        (f"{OP}{RULES}\n  inline: [‸CPU]", "no CPU kernel in Python"),
        (f"{CALL}a:b{RULES}\n  inline: [‸CUDA]", "no CUDA kernel in Python"),
        (f"{CALL}a:b\n  inline: [‸CPU]", "needs a rule for each result"),
        (f"{OP}\n  {COMPOSITE % 'Implicit'}\n  inline: ‸CompositeImplicitAutograd", "anyway"),
        (f"{OP}{RULES}\n  require: [‸min(H, W) > 0]", "one condition, rule or formula a line"),
        (f"{OP}\n  derivatives: {{x: ‸mul(grad, y)}}", "one condition, rule or formula a line"),
        (f"{WRITE}\n  derivatives:\n    x, y: '[grad_x, ‸grad_y]'", "no 'grad_y' here"),
        (f"{WRITE}\n  tangents:\n    ‸x: x_t", "choose from x_new"),
        (
            f"{WRITE[:-2]}Tensor\n  derivatives:\n    x: ‸grad\n    y: grad_x",
            "can use grad_x, grad_result",
        ),
        (
            f"{WRITE[:-2]}Tensor\n  ‸derivatives: {{x: grad_result, y: grad_result}}",
            "no formula uses grad_x,",
        ),
        (
            "- func: f(Tensor! x, int x_new) -> ()\n  ‸derivatives: {x: grad}",
            "need the name 'x_new'",
        ),
        (
            "- func: f(Tensor! x, int grad_x) -> ()\n  ‸derivatives: {x: grad}",
            "need the name 'grad_x'",
        ),
        (f"{ITEMS}‸grad[0] * w", "'xs' is a list, but the formula gives a tensor"),
        (f"{ITEMS}‸grad * w", "can't take a list and a tensor"),
        (f"{ITEMS}'[g * ‸x for g, x in zip(grad, xs)]'", "'x' may be None"),
        (f"{ITEMS}'[g * ‸z for g in grad]'", "unknown name 'z'"),
        (f"{ITEMS}'[g for ‸g in zip(grad, xs)]'", "gives 2 items at a time"),
        (f"{ITEMS}'[w for ‸w in grad]'", "already has a meaning"),
        (f"{ITEMS}'[g for g in ‸w]'", "expected a list"),
        (f"{ITEMS}'‸[g for g in grad for h in grad]'", "one `for`"),
        (f"{ITEMS}‸'[g.numel() / 2 for g in grad]'", "each item is a float"),
        (f"{ITEMS}'[grad[i] for i in ‸range(2)]'", "has no index"),
        (
            "- func: f(Tensor x, Tensor b) -> (Tensor y, Tensor lse)\n  ‸derivatives: {x: grad_y}"
            f"{PLAIN}fallback: true",
            "no formula uses grad_lse",
        ),
        (
            "- func: f(Tensor! total, Tensor a, Tensor b) -> ()\n"
            "  tensors: {total: 'T[()]', 'a, b': 'T[...]'}\n"
            "  ‸derivatives: {total: grad, a: grad, b: grad}",
            "'total' has no `...`",
        ),
        (f"{OP}\n  ‸tangents: auto", "there are none"),
        (f"{OP}\n  tangents: ‸automatic", "did you mean 'auto'"),
        (f"{OP}\n  ‸fallback: true", "no `reference`"),
        (f"{OP}{PLAIN}fallback: [‸device]", "did you mean 'devices'"),
        (f"{OP}{PLAIN}‸fallback: true\n  {COMPOSITE % 'Explicit'}", "already serves every device"),
        (f"{OP}{PLAIN}‸fallback: derivatives\n  {COMPOSITE % 'Implicit'}", "and every derivative"),
        (f"{OP}{PLAIN}fallback: ‸derivatives\n  tags: nondeterministic_seeded", "a random op"),
        (f"{OP}{PLAIN}fallback: derivatives\n  ‸dispatch: []", "has no kernel"),
        (f"{OP}\n  autogen: ‸out", "'result' has no rule"),
        (f"{WRITE}\n  autogen: ‸inplace", "the op mutates"),
        (f"{LIST} {{xs: 'T[N]', result: like(xs)}}\n  autogen: ‸out", "'xs' is a list"),
        (
            f"{OP}\n  tensors: {{result: 'int64[dynamic()]'}}\n  autogen: ‸out",
            "depends on the data",
        ),
        (f"{OP}?\n  tensors: {{result: like(x)}}\n  autogen: ‸out", "may be None"),
        (
            f"{OP}\n  tensors: {{x: 'int8[N]', result: 'bool[N]'}}\n  autogen: ‸inplace",
            "never has the dtype",
        ),
        (f"{OP}{RULES}\n  autogen: ‸inplace\n- func: f_(Tensor! x) -> ()", "'f_' would clash"),
        (
            "- func: f(Tensor out) -> Tensor\n  tensors: {result: like(out)}\n  autogen: ‸out",
            "an argument 'out'",
        ),
        (f"{OP}\n  doc: a\n  ‸doc: b", "given twice, on lines 4 and 5"),
        (f"{OP}{RULES}\n  test:\n    sizes: {{‸Z: 8}}", "not a dim of any input"),
        (f"{OP}{RULES}\n  test:\n    sizes: {{H: [8, ‸-1]}}", "not a size"),
        (f"{OP}{RULES}\n  test:\n    sizes: {{H: ‸0}}", "must be positive"),
        (f"{OP}{RULES}\n  test:\n    values: {{‸z: [1]}}", "not an argument"),
        (f"{OP}{RULES}\n  test:\n    values:\n      x: range(‸Z)", "unknown name 'Z'"),
        (f"{OP}{RULES}\n  test:\n    values:\n      x: ‸normal(0, 1)", "write `range"),
        (f"{OP}{RULES}\n  test:\n    values: {{x: ‸between(0, 1)}}", "one condition, rule or"),
        (f"{OP}{RULES}\n  test:\n    values:\n      x: ‸between(6, 5)", "is empty"),
        (f"{OP}{RULES}\n  samples: a:b\n  test:\n    values: {{‸x: [1]}}", "remove one"),
        ("- func: f(int k) -> ()\n  test:\n    values:\n      k: ‸between(0, 9)", "integers"),
        ("- func: f(int k) -> ()\n  test:\n    values: {k: [1, ‸0.5]}", "expected an integer"),
        (f"{OP}\n  test:\n    waive: {{‸grads: on purpose}}", "did you mean 'grad'"),
        (f"{OP}\n  test:\n    waive:\n      ‸grad:", "needs a reason"),
        (f"{OP}\n  test:\n    ‸size: {{}}", "did you mean 'sizes'"),
        (f"{OP}\n  ‸autocats: fp32", "did you mean 'autocast'"),
        (f"{OP}\n- func: ‸f() -> ()", "already defined on line 3"),
        ("- func: f(Tensor x, ‸Tnesor y) -> Tensor", "did you mean 'Tensor'"),
        ('- func: "f(Tensor x, int n=‸0.5) -> Tensor"', "expected an integer"),
        ("- func: f(Tensor x)‸", "end with the returns"),
        ("- func: ‸other::f() -> ()", "the file's is 'm'"),
        ("- func: f(Tensor from, Tensor ‸from_) -> ()", "used twice"),
        (f"{OP}\n  tensors:\n    x: T[N]\n    result: T[‸M]", "unknown name 'M'"),
        (f"{OP}\n  tensors:\n    x: T[N, ‸...]", "`...` must come first"),
        (f"{OP}\n  tensors:\n    x: T[N]\n    result: T[‸N / 2]", "`//` divides integers"),
        (f"{OP}\n  ‸structured: true", "'result' needs a rule"),
        (f"{OP}{RULES}\n  require: ‸__import__('os').getpid() > 0", "can't be called here"),
        (f"{OP}\n  ‸derivatives: {{x: grad}}", "'y' can be floating, but has no derivative"),
        (f"{OP}\n  derivatives:\n    x: grad * ‸z\n    y: grad", "unknown name 'z'"),
        (f"{OP}\n  derivatives:\n    x: ‸y\n    y: grad", "uses none of"),
        (f"{OP}\n  tangents:\n    result: ‸f(x_t)", "the argument 'y' is missing"),
        (f"{OP}\n  dispatch: {{CPU: ‸'f(); abort'}}", "is not a function's name"),
        (f"{OP}\n  tags: [‸inplace]", "not that of an `inplace` op"),
        (f"{OP}\npackage: ‸../../up", "can't import a package"),
        (f"{OP}\n  doc:\xa0pasted\n  ‸tags: []", "no-break space"),
        (
            f"{OP}\n  derivatives:\n    x: grad\n    y: ‸grad\n"
            "  tangents: {y: non_differentiable}",
            "has a formula",
        ),
        (f"{OP}\n  tensors:\n    x: like(‸y)\n    y: T[..., _]", "can't be shared"),
        (
            f"{OP}\n  tensors:\n    x, y: T[...]\n    result: T[()]\n"
            "  ‸tangents: {result: x_t.sum()}",
            "has no `...`",
        ),
        ("- func: f(int[][] p) -> ()\n  require: ‸p[0] > 0", "can't be indexed"),
        ("- func: f(int p) -> ()\n  require:\n  - ‸message: too small", "'condition' is missing"),
        ("- func: f(int p) -> ()\n  require:\n  - {condition: p > 0, ‸mesage: a}", "message"),
        ("- func: f(int p) -> ()\n  require:\n  - {condition: ‸q > 0, message: a}", "'q'"),
        (f"{CALL}g(‸*x.shape)", "spreads only into a list"),
        (f"{CALL}g(x, ‸z)", "unknown name 'z'"),
        (f"{CALL}g(x, ‸None)", "needs the kernel's own declaration"),
        (f"{CALL}g(x, ‸Mode::kSum)", "needs the kernel's own declaration"),
        (f"{CALL}g(x)[‸0]", "needs the kernel's own declaration"),
        (f"{CALL}g‸<T>(x)", "needs the kernel's own declaration"),
        (f"{CALL}g(x, ‸k=1)", "only a Python function"),
        (f"{CALL}a:g(x, ‸Mode::kSum)", "a Python function can't take a C++ name"),
        (f"{CALL}a:g(x)[‸0, 1]", "this picks 2, but the op returns 1"),
        (f"{CALL}g<‸T>(x){RULES}\nbuild: {{headers: [k.h]}}", "list them under `dtypes`"),
        (f"{CALL}‸g(x, y){RULES}\n  structured: true", "nothing would fill it"),
        (f"{OP}\n  axes: {{‸x: y}}", "not an `int` or `int[]` argument"),
        (f"{AXIS}\n  axes: {{dim: ‸z}}", "not a required tensor argument"),
        (f"{AXIS}\n  axes: {{dim: ‸x}}\n  tensors:\n    x, y: T[...]", "would move its axes"),
        (f"{AXIS}\n  axes: {{dim: ‸x}}\n  tensors:\n    x: T[...]\n    y: like(x)", "would move"),
        (
            "- func: f(Tensor[] xs, Tensor y) -> Tensor[]\n  tensors:\n    xs: each(T[...])\n"
            "    y: U[...]\n    result: ‸each(like(xs, dtype=T))",
            "'xs' is broadcast",
        ),
        ("- func: f(Layout[] all) -> ()\n  dispatch:\n    CPU: g(‸all[0])", "can't be passed"),
        (f"{OP}{RULES}\n  let: {{‸x: H}}", "already has a meaning"),
        (f"{OP}{RULES}\n  let: {{A: ‸B, B: H}}", "unknown name 'B'"),
        (f"{OP}{RULES}\n  scratch: {{‸H: like(x)}}", "already has a meaning"),
        (f"{OP}{RULES}\n  scratch:\n    s: ‸T[dynamic()]", "data-dependent length"),
        (f"{OP}\n  ‸host_ok: [x, y]", "no tensor is left"),
        (f"{OP}\n  tensors:\n    x: T[‸N * N]", "unknown name 'N'"),
        (f"{OP}\n  tensors:\n    x: ‸each(T[N])", "is for a `Tensor[]`"),
        (f"{OP}\n  tensors:\n    x: permuted(T[N, D], ‸[0, 0])", "each of the 2 dims once"),
        (f"{OP}\n  tensors:\n    x: permuted(T[..., D], ‸[1, 0])", "a fixed number of dims"),
        (f"{OP}\n  tensors:\n    x: ‸full(T[N], 1)", "only a result can start"),
        (f"{OP}\n  tensors:\n    result: ‸clone(x)", "add `structured: true`"),
        (f"{OP}\n  tensors:\n    result: like(x, ‸device=1)", "takes only `dtype`"),
        (f"{LIST}\n    xs: each(T[N])\n  require: ‸N > 0", "differs from item to item"),
        (f"{LIST}\n    xs: each(T[N])\n    result: ‸each(int8[2])", "how long the list is"),
        (f"{OP}\n  derivatives:\n    x, y: grad[‸..., ...]", "one `...`"),
        (f"{AXIS}\n  test:\n    values:\n      dim: ‸offsets(3)", "values of a tensor"),
        (f"{OP}\ninclude: [‸more/*.yaml]", "no other file matches"),
        (f"{OP}\npython_dir: ‸../up", "not inside the project"),
        (f"{OP}\n‸generated_dir: csrc", "overlaps csrc/cpu/"),
        (f"{OP}\nbuild: {{cuda_defines: [‸-DX]}}", "not a macro"),
        (f"{OP}\nversion: ‸2", "choose from 1"),
        ("- func: f(Tensor(a) x) -> ‸Tensor(a!)", "disagree on `!`"),
        ("- func: f(Scalar ‸s) -> ()\nkernel_api: stable", "stable API has no Scalar"),
    ],
)
def test_a_mistake_is_pointed_at(tmp_path, ops, message):
    assert message in only_error(tmp_path, "generate", f"namespace: m\nops:\n{ops}\n")


@pytest.mark.parametrize(
    ("ops", "message"),
    [
        (f"{LIST}\n    xs: ‸T[...]", "write `each(T[...])`"),
        (f"{LIST}\n    result: ‸like(xs) if len(xs) > 1 else None", "where this rule gives None"),
        (f"{OP}{RULES}\n  require: H > 1\n  batchable: [‸H]", "condition computes with it"),
        (f"{OP}\n  tensors:\n    x: T[N]\n  batchable: [‸N]", "a return has no rule"),
        (f"{OP}{RULES}\n  batchable: [‸...]", "into ..., since no input has it"),
        (f"{WRITE}\n  tensors:\n    x: T[...]\n  batchable: [‸...]", "since the op mutates"),
        (
            f"{OP}\n  tensors:\n    x: T[...]\n    result: T[()]\n  batchable: [‸...]",
            "since 'result' doesn't always have it",
        ),
        (
            f"{LIST}\n    xs: each(T[...])\n    result: like(xs)\n  batchable: [‸...]",
            "only the items of a list have it",
        ),
    ],
)
def test_what_would_be_dropped_gets_a_warning(tmp_path, ops, message):
    text = f"namespace: m\nops:\n{ops}\n"
    place = write_marked(tmp_path, text)
    output = invoke(tmp_path, "check")
    assert f"{place}: warning: " in output
    assert message in output


def alias_bomb():
    lines = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]" for n in range(1, 12)]
    return "\n".join(["a0: &a0 x", *lines])


@pytest.mark.parametrize(
    "make",
    [
        lambda: "#" * (limits.MAX_FILE_BYTES + 1),
        lambda: "namespace: m\nops:\n" + "- func: f() -> ()\n" * (limits.MAX_OPS + 1),
        lambda: "ops: " + "[" * 100_000,
        lambda: f"namespace: m\nops:\n{OP}\n  require: 0{'+1' * 99} > 0",
        lambda: f"namespace: m\nops:\n- func: f({', '.join(f'int a{i}' for i in range(65))}) -> ()",
        lambda: f"namespace: m\nops:\n{OP}\n  require: min({'1,' * 1200}) > 0",
        alias_bomb,
    ],
)
def test_input_past_a_limit_is_refused(tmp_path, make):
    (tmp_path / "ops.yaml").write_text(make())
    assert "past the limit of" in invoke(tmp_path, "check", code=1)


@pytest.mark.parametrize(
    "content", [b"", b"\xff\x00\x01", b"- a", b"a: b: c", b"\ta: b", b"a: \x07"]
)
def test_a_file_that_is_no_project_gets_an_error(tmp_path, content):
    (tmp_path / "ops.yaml").write_bytes(content)
    assert re.match(r"ops.yaml:\d+:\d+: error: ", invoke(tmp_path, "check", code=1))


def test_a_missing_file_suggests_init(tmp_path):
    assert "opgen init" in invoke(tmp_path, "generate", code=1)


@pytest.mark.parametrize("project", ["zoo", "forms", "whole"])
def test_a_damaged_file_is_refused_or_gives_valid_python(project):
    source = (ROOT / "tests/projects" / project / "ops.yaml").read_text()
    source = re.sub(r"<<: [*&]floats(\n {6}.*)*", "dtypes: [float32]", source)
    entries = [re.findall(r"\w+|\s+|.", entry) for entry in source.split("\n\n")[1:]]
    words = [token for entry in entries for token in entry if not token.isspace()]
    rng, accepted = random.Random(0), 0
    for _ in range(1500):
        tokens = list(rng.choice(entries))
        tokens[rng.randrange(len(tokens))] = rng.choice(["", rng.choice(tokens), rng.choice(words)])
        text = "namespace: m\nbuild: {headers: [k.h]}\nops:\n" + "".join(tokens).removeprefix(
            "ops:\n"
        )
        try:
            output = emit(read_project(text.encode()))
        except InvalidProject:
            continue
        accepted += 1
        for name in ("_ops.py", "__init__.py"):
            compile(output.generated[f"python/m/_generated/{name}"], name, "exec")
    assert accepted > 100
