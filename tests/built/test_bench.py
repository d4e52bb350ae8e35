"""`opgen bench`. No test here depends on how long anything takes."""

import json
import subprocess
import sys

import pytest

from opgen.verify.bench import timing
from support.commands import invoke
from support.projects import copy_project, write

SPEC = """
    namespace: timed
    abi: python
    ops:
      - func: mul(Tensor x, Tensor y) -> Tensor
        dispatch: {CPU: "timed.kernels:mul"}
        tensors:
          x, y, result: T[N, D]
        derivatives:
          x: grad * y
          y: grad * x
        reference: torch:mul
        test:
          sizes: {D: [10, 250]}
      - func: unruled(Tensor x) -> Tensor
        dispatch: {CPU: "torch:neg"}
      - func: crash(Tensor x) -> Tensor
        dispatch: {CPU: "timed.kernels:crash"}
        tensors:
          x, result: T[*B]
      - func: given(Tensor x) -> Tensor
        dispatch: {CPU: "torch:neg"}
        tensors:
          x, result: T[N]
        samples: timed.kernels:samples
        reference: timed.kernels:absent
    """
KERNELS = """
    import ctypes

    import torch

    def mul(x, y):
        print("a kernel's own output")
        return x.clone() * y

    def crash(x):
        return ctypes.string_at(0) if x.numel() > 1000 else -x

    def samples(*, N=3):
        yield torch.ones(N)
    """


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    files = {"ops.yaml": SPEC, "python/timed/kernels.py": KERNELS}
    folder = write(tmp_path_factory.mktemp("timed"), files)
    invoke(folder, "generate")
    return folder


def bench(project, *arguments, code=0):
    command = [sys.executable, "-m", "opgen", "bench", *arguments]
    done = subprocess.run(command, cwd=project, capture_output=True, text=True)
    assert done.returncode == code, done.stderr
    return done


def test_json_has_both_passes_with_their_bytes(project):
    done = bench(project, "--op", "mul", "--size", "N=100", "--compile", "--json")
    forward, backward = json.loads(done.stdout)["rows"]
    tensor = 100 * 250 * 4
    assert forward["arguments"] == "x=float32[100, 250], y=float32[100, 250]"
    assert (forward["direction"], backward["direction"]) == ("forward", "backward")
    assert (forward["bytes_moved"], backward["bytes_moved"]) == (3 * tensor, 5 * tensor)
    assert forward["peak_bytes"] == {"op": 2 * tensor, "reference": tensor, "compiled": tensor}
    assert list(backward["seconds"]) == ["op", "reference", "compiled", "copy"]
    assert "[1/1] mul\n" in done.stderr


def test_the_table_is_markdown_and_says_what_was_not_timed(project):
    output = bench(project, code=1).stdout
    table = [line.split("|")[1:-1] for line in output.splitlines() if line.startswith("|")]
    assert [cell.strip() for cell in table[0][:5]] == ["op", "device", "dtype", "pass", "time"]
    assert [row[0].strip() for row in table[2:]] == ["`mul`", "`mul`", "`given`"]
    assert "- `mul(x=float32[16384, 250], y=float32[16384, 250])` on cpu" in output
    assert "- `given(x=float32[4096])` on cpu" in output
    assert "- `given` forward: no time for `reference`: " in output
    assert "- `unruled` was not timed: no shape rule for x" in output
    assert "- `crash` was not timed: the process crashed with SIGSEGV" in output
    assert "own output" not in output


def test_a_mistaken_size_is_refused(project):
    assert "there is no dim 'Q'" in invoke(project, "bench", "--size", "Q=8", code=1)
    assert "not like N=8192" in invoke(project, "bench", "--size", "N=0", code=2)


def test_rivals_warm_up_and_then_take_turns(monkeypatch):
    calls = []
    monkeypatch.setattr(timing.time, "perf_counter", lambda: sum(calls))
    rivals = [lambda: calls.append(1), lambda: calls.append(2)]
    assert timing.seconds(rivals, budget=0) == [1, 2]
    assert calls == [1, 1, 2, 2, *[1, 2] * 3]


@pytest.fixture(scope="module")
def audit(tmp_path_factory):
    return copy_project("audit", tmp_path_factory)


def test_a_sweep_keeps_the_other_dims_and_takes_any_argument(audit, tmp_path):
    given = ["negates=true", "pad=1,2", "mode=a, b", "bias=None", "a=0.5"]
    flags = [word for one in given for word in ("--arg", one)]
    flags += [
        "--size",
        "M=8, 64",
        "--size",
        "M=32",
        "--size",
        "N=4",
        "--plot",
        tmp_path / "a/t.svg",
    ]
    rows = json.loads(bench(audit, "--op", "product", *flags, "--json").stdout)["rows"]
    forward = [row for row in rows if row["direction"] == "forward"]
    assert [row["sizes"] for row in forward] == [{"M": m, "N": 4} for m in (8, 64, 32)]
    assert [row["flops"] for row in forward] == [2 * m * 4 * 16 for m in (8, 64, 32)]
    assert forward[0]["arguments"] == (
        "a=float32[8, 16], b=float32[16, 4], negates=True, pad=[1, 2], mode='a, b', bias=None"
        "; a is filled with 0.5"
    )
    assert len(rows) == 6
    plot = (tmp_path / "a/t.svg").read_text()
    assert all(text in plot for text in ("product forward", "product backward", "reference cpu"))


def test_the_table_shows_a_sweep_and_its_flops(audit):
    output = invoke(audit, "bench", "--op", "product", "--op", "raw", "--size", "N=2,4")
    heading = [cell.strip() for cell in output[output.index("| op") :].split("\n")[0].split("|")]
    assert {"sizes", "FLOP/s"} <= set(heading)
    assert "- `raw` forward: it records no gradient" in output


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--arg negate=true", "did you mean 'negates'"),
        ("--arg negates=maybe", "--arg negates: 'maybe' is not of type bool"),
        ("--arg pad=1,2,3", "'1,2,3' is not of type int[2]"),
        ("--arg a=None", "'None' is not a number to fill it with"),
        ("--plot t.png", "--plot needs a dim with several sizes"),
        ("--size M=1,2 --plot ops.yaml", "--plot can't write 'ops.yaml'"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_timed(audit, flags, message):
    output = invoke(audit, "bench", "--op", "product", *flags.split(), code=1)
    assert message in output and "[1/1]" not in output


def test_a_cold_call_comes_alone_after_the_caches_are_emptied(monkeypatch):
    events = []
    monkeypatch.setattr(timing, "_BALLAST", 1)
    monkeypatch.setattr(timing.torch.Tensor, "add_", lambda *_: events.append("emptied"))
    timing.seconds([lambda: events.append("call")], budget=0, is_cold=True)
    assert events == ["emptied", "call"] * 5


def test_a_given_length_meets_only_the_sizes_that_were_asked_for(audit):
    flags = ["--op", "prefix", "--size", "N=64", "--arg", "lengths=64", "--arg", "count=64"]
    assert "lengths is filled with 64" in invoke(audit, "bench", *flags)
