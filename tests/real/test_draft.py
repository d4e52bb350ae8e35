"""`opgen import --calls`."""

import random
import re
import sys
import types

import pytest
import torch
import yaml

import opgen.testing
from support.commands import invoke
from support.importing import import_module, import_pybind
from support.projects import opgen as command
from support.recording import recording


def entries(text):
    """By name, with the comments that follow each."""
    parts = re.split(r"(?m)^  (?=- func)", text)[1:]
    found = [
        yaml.safe_load("  " + part)[0] | {"text": " ".join(part.replace("#", "").split())}
        for part in parts
    ]
    return {entry["func"].partition("(")[0]: entry for entry in found}


@pytest.fixture(scope="module")
def functions(library):
    text = command(
        "import",
        "oldlib.functional",
        "--calls",
        "calls",
        "--namespace",
        "moved",
        "--existing",
        cwd=library,
    )
    (library / "functions.yaml").write_text(text)
    return entries(text)


@pytest.mark.parametrize(
    ("func", "tensors"),
    [
        (
            "linear(Tensor x, Tensor weight, Tensor? bias=None) -> Tensor",
            "x: T[*S, D]; weight: T[N, D]; bias: T[N]; result: T[*S, N]",
        ),
        ("gate(Tensor x) -> Tensor", "x: T[N, 2 * D]; result: T[N, D]"),
        (
            "tile(Tensor x, int copies, *, ScalarType? dtype=None) -> Tensor",
            "x: T[N, D]; result: (T if dtype is None else dtype)[N * copies, D]",
        ),
        ("join(Tensor a, Tensor b) -> Tensor", "a: T[N, D]; b: T[M, D]; result: T[N + M, D]"),
        ("doubled(Tensor x) -> Tensor", "x: T[N, D]; result: like(x)"),
        ("positives(Tensor x) -> Tensor", "x: T[N, D]; result: T[dynamic()]"),
        (
            "segment_sums(Tensor x, Tensor offsets) -> Tensor",
            "x: T[N]; offsets: int64[M]; result: T[M - 1]",
        ),
        (
            'loss(Tensor logits, Tensor target, str reduction="mean") -> Tensor',
            "logits: T[N, D]; target: int64[N]; result: T[()]",
        ),
        ("add_(Tensor(a!) x, Tensor y) -> Tensor(a!)", "x: T[N, D]; y: T[N, D]"),
        (
            "step(Tensor![] params, Tensor[] grads, float rate=1) -> ()",
            "params: each(L[...]); grads: each(like(params))",
        ),
        (
            "softmax(Tensor x, bool with_sums=False) -> (Tensor, Tensor?)",
            "x: T[N, D]; result0: like(x); result1: T[N] if with_sums else None",
        ),
    ],
)
def test_schemas_and_rules(functions, func, tensors):
    entry = functions[func.partition("(")[0]]
    assert entry["func"] == func
    assert "; ".join(f"{name}: {rule}" for name, rule in entry["tensors"].items()) == tensors
    assert "guesses" not in entry["text"] and "tags" not in entry


def test_dtypes_values_and_randomness(functions, library):
    assert functions["linear"]["dtypes"] == ["float32", "float64"]
    assert functions["segment_sums"]["test"]["values"] == {"offsets": "offsets(N)"}
    assert functions["loss"]["test"]["values"] == {
        "target": "range(D) | -100",
        "reduction": ["sum"],
    }
    assert (
        functions["noisy"]["tags"] == functions["shuffled"]["tags"] == ["nondeterministic_seeded"]
    )
    assert "check the tag" in functions["shuffled"]["text"]
    assert "check the tag" not in functions["noisy"]["text"]
    assert "# - func: unused(...)" in (library / "functions.yaml").read_text()


def test_what_the_schema_must_allow(functions):
    assert functions["scaled"]["func"] == "scaled(Tensor x, Scalar by) -> Tensor"


def test_the_moved_ops_are_held_to_what_autograd_did(library, tmp_path):
    ops = ("--op", "decay_", "--op", "doubled")
    draft = command(
        "import", "oldlib.functional", "--calls", "calls", *ops, "--namespace", "moved", cwd=library
    )
    assert entries(draft)["decay_"]["derivatives"] == "non_differentiable"
    head = "namespace: moved\nabi: python\nops:"
    (tmp_path / "ops.yaml").write_text(head + draft.partition("\nops:")[2])
    invoke(tmp_path, "generate")
    output = command(
        "test", "--calls", library / "calls", cwd=tmp_path, env={"PYTHONPATH": str(library)}, code=1
    )
    assert re.search(r"FAIL doubled calls: .*the derivative is not implemented", output)
    assert "1 passed, 1 failed" in output


def test_the_draft_takes_every_call_and_draws_valid_ones(functions, library):
    output = command(
        "test", "functions.yaml", "--calls", "calls", "--check", "runs", "--quick", cwd=library
    )
    assert f"{2 * len(functions)} passed, 0 failed" in output
    assert "calls gave other random results" in output.split("): shuffled")[0]
    assert "note: no entry for the recorded oldlib::fill" in output
    assert "note: the recording left out 5 calls of oldlib.functional:apply" in output


def test_registered_ops(library):
    found = entries(command("import", "oldlib", "--calls", "calls", cwd=library))
    assert found["fill"]["func"] == "fill(Tensor x, Tensor! out, *, float value=1.) -> ()"
    assert "had no `!`, but it wrote to out" in found["fill"]["text"]
    assert found["square"]["tensors"] == {"x": "T[N, D]", "result": "like(x)"}
    # The fake kernel's rules would refuse recorded calls.
    assert found["row_sums"]["tensors"] == {"x": "T[*S, D]", "result": "T[*S]"}


def module_with(function):
    module = types.ModuleType("old")
    function.__module__ = "old"
    setattr(module, function.__name__, function)
    return module


def test_few_calls_give_todos_and_no_tight_guess(tmp_path):
    def walk(rows, start, steps):
        return start[:, None].repeat(1, steps + 1), torch.zeros(len(start) * steps).long()

    with recording(tmp_path / "calls") as call:
        for count, steps in ((5, 10), (3, 4)):
            call(walk, torch.arange(count + 1), torch.arange(count), steps)
    text = import_module(tmp_path, module_with(walk), "--calls", "calls")
    entry = entries(text)["walk"]
    assert entry["dispatch"] == {"CPU": "old:walk"} and "abi: python" in text
    assert list(entry["tensors"].values()) == [
        "int64[N]",
        "int64[M]",
        "int64[M, steps + 1]",
        "int64[dynamic()]",
    ]
    for doubt in ("M in start may be N - 1", "was only 11 or 5", "may be M * steps"):
        assert doubt in entry["text"]


def test_what_tests_often_have_by_chance_is_not_taken_for_a_rule(tmp_path):
    def attend(q, bias=None, with_stats=False):
        return q * 2, q.sum(-1) if with_stats else None

    with recording(tmp_path / "calls") as call:
        for batch in (1, 2, 3):
            q = torch.randn(batch, batch + 1, 8)
            call(attend, *([q, q[0, 0], True] if batch > 1 else [q]))
    entry = entries(import_module(tmp_path, module_with(attend), "--calls", "calls"))["attend"]
    assert entry["tensors"]["q"] == "T[N, D, E]"
    assert entry["tensors"]["result1"] == "T[N, D] if with_stats else None"
    assert "result1 may be there if bias is not None" in entry["text"]


def test_pybind_functions(tmp_path):
    def split(x, count):
        count.add_(1)
        return [x[:, 0], x[:, 1:]]

    with recording(tmp_path / "calls", module="bound") as call:
        for shape in ((2, 3), (4, 6), (5, 9)):
            call(split, torch.randn(shape), torch.zeros((), dtype=torch.int32))
    docstrings = [
        "split(x: torch.Tensor, count: torch.Tensor) -> list[torch.Tensor]",
        "idle() -> int",
    ]
    found = entries(import_pybind(tmp_path, docstrings, "--calls", "calls"))
    assert found["split"]["func"] == "split(Tensor x, Tensor! count) -> (Tensor, Tensor)"
    assert list(found["split"]["tensors"].values()) == [
        "T[N, D]",
        "int32[()]",
        "T[N]",
        "T[N, D - 1]",
    ]
    assert "always returns as many" not in found["split"]["text"]
    assert "TODO: no call of it was recorded" in found["idle"]["text"]


def test_a_recording_of_something_else(tmp_path):
    with recording(tmp_path / "calls", module="other") as call:
        call(torch.neg, torch.ones(1))
    output = import_module(tmp_path, types.ModuleType("old"), "--calls", "calls", code=1)
    assert "has no recorded result of old, or of torch.ops.old. It has calls of other:neg" in output


@pytest.mark.parametrize("seed", range(25))
def test_no_recorded_call_breaks_a_drafted_rule(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    dtypes = rng.sample([torch.float32, torch.float16, torch.int64, torch.bool], rng.randint(1, 2))

    def tensor(ranks):
        return torch.zeros(
            [rng.randint(0, 3) for _ in range(rng.choice(ranks))], dtype=rng.choice(dtypes)
        )

    def f(N, T, on, k, sizes):
        shapes = [
            N.shape,
            N.shape[:-1],
            (k, *N.shape),
            (N.numel() + k,),
            sizes,
            () if T is None else T.shape,
        ]
        return N.new_zeros(shapes[seed % 6]), T

    ranks = [rng.sample(range(4), rng.randint(1, 3)) for _ in range(2)]
    with recording(tmp_path / "calls") as call:
        for _ in range(rng.choice([1, 2, 3, 8])):
            optional = tensor(ranks[1]) if rng.random() < 0.7 else None
            call(
                f,
                tensor(ranks[0]),
                optional,
                rng.choice(["no", "a: b, #c"]),
                rng.randint(0, 2),
                [2, rng.randint(1, 3)],
            )
    module = module_with(f)
    (tmp_path / "ops.yaml").write_text(
        import_module(tmp_path, module, "--calls", "calls", "--existing")
    )
    assert "N" in entries((tmp_path / "ops.yaml").read_text())["f"]["tensors"]
    monkeypatch.setitem(sys.modules, "old", module)
    (case,) = opgen.testing.cases(tmp_path / "ops.yaml", calls=tmp_path / "calls")
    case.run()
