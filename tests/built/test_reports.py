"""What a run of `opgen test` prints and writes, also if it is cut short."""

import json
import os
import pty
import re
import shlex
import signal
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from opgen.model.testing import CHECK_NAMES
from support.commands import invoke
from support.projects import copy_project, write

COMMAND = [sys.executable, "-m", "opgen", "test"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return copy_project("audit", tmp_path_factory)


def flags(**names):
    return [word for flag, listed in names.items() for one in listed for word in (f"--{flag}", one)]


def test_the_table_has_every_check_within_100_columns(folder):
    output = invoke(folder, "test", "--quick", *flags(op=["scaled_by_a_constant", "sine"]))
    table = [
        line for line in output.splitlines() if re.match("(op|sine|scaled_by_a_constant) ", line)
    ]
    assert max(map(len, table)) <= 100
    headings = [word for line in table if line.startswith("op ") for word in line.split()[1:]]
    assert tuple(headings) == CHECK_NAMES
    assert "skipped (--quick): scaled_by_a_constant, sine" in output


def test_json_and_junit_have_each_outcome(folder, tmp_path):
    junit = tmp_path / "reports/junit.xml"
    narrowed = flags(op=["wrong_slope"], check=["runs", "grad", "vmap", "onnx"])
    command = [*COMMAND, *narrowed, "--quick", "--json", "--junit", junit]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    report = json.loads(done.stdout)
    assert (done.returncode, report["passed"], report["interrupted"]) == (1, False, False)
    assert "FAIL wrong_slope grad" in done.stderr
    assert [one["status"] for one in report["results"]] == ["ok", "FAIL", "lacks", "skip"]
    failure = report["results"][1]
    assert failure["message"] in invoke(folder, *shlex.split(failure["repeat"])[1:], code=1)

    suite = ElementTree.parse(junit).getroot()
    assert [suite.get(total) for total in ("tests", "failures", "skipped")] == ["4", "1", "2"]
    assert suite.find("testcase[@name='grad']/failure").get("message") == failure["message"]


def test_junit_does_not_take_the_spec_for_its_file(folder):
    before = (folder / "ops.yaml").read_text()
    assert "would overwrite ops.yaml" in invoke(folder, "test", "--junit", "ops.yaml", code=1)
    assert (folder / "ops.yaml").read_text() == before


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_keeps_what_it_saw(folder, tmp_path, stop):
    narrowed = flags(op=["hang", "breaks_its_rule"], check=["runs"])
    command = [
        *COMMAND,
        *narrowed,
        "--quick",
        "--jobs",
        "2",
        "--timeout",
        "60",
        "--junit",
        tmp_path / "junit.xml",
    ]
    terminal, its_end = pty.openpty()
    options = {"stdout": subprocess.PIPE, "stderr": its_end, "start_new_session": True}
    # A shell's background job ignores SIGINT, and so would this.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, cwd=folder, text=True, **options) as process:
        assert process.stdout.readline().startswith("FAIL breaks_its_rule runs")
        shown = b""
        while b"[1/2, 1 failed] hang runs" not in shown:
            shown += os.read(terminal, 1000)
        (os.killpg if stop == signal.SIGINT else os.kill)(process.pid, stop)
        rest = process.stdout.read()
    assert process.returncode == 130
    assert re.search(r"^hang +-\nbreaks_its_rule +FAIL$", rest, re.M)
    assert rest.endswith("interrupted, with 1 not run\n")
    suite = ElementTree.parse(tmp_path / "junit.xml").getroot()
    assert (suite.get("failures"), suite.get("errors")) == ("1", "1")


def test_a_saved_crash_needs_no_opgen_and_overwrites_nothing(folder, tmp_path):
    write(tmp_path, {"crash_empty.py": "mine"})
    narrowed = flags(op=["crash"], check=["empty"], save=[str(tmp_path)])
    output = invoke(folder, "test", *narrowed, code=1)
    script = tmp_path / "crash_empty_2.py"
    assert f"  saved: {script}\n" in output
    assert (tmp_path / "crash_empty.py").read_text() == "mine"
    assert "opgen" not in script.read_text()
    done = subprocess.run(
        [sys.executable, "-B", script], env=os.environ | {"PYTHONPATH": str(folder)}
    )
    assert done.returncode == -signal.SIGSEGV


def test_the_checks_that_an_erratic_kernel_would_confuse_say_so(tmp_path):
    spec = """
        namespace: erratic
        ops:
          - func: noisy(Tensor x) -> Tensor
            existing: erratic_kernels:noisy
            tensors: {"x, result": "T[N]"}
    """
    kernel = "import random\ndef noisy(x):\n    return x + random.random()\n"
    write(tmp_path, {"ops.yaml": spec, "erratic_kernels.py": kernel})
    output = invoke(
        tmp_path, "test", *flags(check=["vmap", "strided", "repeat", "written"]), code=1
    )
    assert re.search(
        r"^op +repeat +strided +written +vmap\nnoisy +FAIL +skip +ok +skip$", output, re.M
    )
    assert "skipped (`repeat` failed" in output
    alone = invoke(tmp_path, "test", "--check", "strided", code=1)
    assert "strided: this check can't judge the op, since two identical calls differ" in alone


def test_tritons_interpreter_is_not_held_to_bfloat16(tmp_path):
    pytest.importorskip("triton")
    spec = """
        namespace: interpreted
        ops:
          - func: square(Tensor x) -> Tensor
            existing: interpreted_kernels:square
            dtypes: [float32, bfloat16]
            tensors: {"x, result": "T[N]"}
            reference: torch:square
    """
    kernel = """
        import torch
        import triton
        import triton.language as tl

        @triton.jit
        def kernel(x, out, n):
            at = tl.program_id(0) * 64 + tl.arange(0, 64)
            tl.store(out + at, tl.load(x + at, at < n) * tl.load(x + at, at < n), at < n)

        def square(x):
            kernel[(triton.cdiv(len(x), 64),)](x.contiguous(), out := x.new_empty(len(x)), len(x))
            return out
    """
    write(tmp_path, {"ops.yaml": spec, "interpreted_kernels.py": kernel})

    def result(*more):
        command = [*COMMAND, "--quick", "--json", "--check", "reference", "--device", "cpu", *more]
        settings = os.environ | {"TRITON_INTERPRET": "1"}
        done = subprocess.run(command, cwd=tmp_path, env=settings, stdout=subprocess.PIPE)
        return json.loads(done.stdout)["results"][0]

    why = "Triton's interpreter can't compute in bfloat16"
    assert {"status": "skip", "message": why}.items() <= result("--dtype", "bfloat16").items()
    both = result()
    assert both["status"] == "ok" and why in both["notes"][0]
