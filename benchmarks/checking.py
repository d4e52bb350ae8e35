"""What a run of `opgen test` costs."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.tables import print_header, print_row
from opgen.verify.bench.timing import duration

_PEER = "330a94d"  # the release that has 18 checks
_RUNS = 3
_STRIDED = """
namespace: strided
ops:
  - func: add(Tensor x, Tensor y) -> Tensor
    existing: torch:add
    tensors: {"x, y, result": "T[N, D]"}
"""
_PEAK_OF_OFFSETS = """
import resource, opgen.testing
def peak(): return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
runs, offsets = opgen.testing.cases(checks=["runs", "offsets"])
runs.run()
before = peak()
offsets.run()
print(before, peak())
"""


def checking(_device: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _times(folder)
        (folder / "ops.yaml").write_text(_STRIDED)
        output = subprocess.check_output([sys.executable, "-c", _PEAK_OF_OFFSETS], cwd=folder)
    print_header("Resident memory, for two strided inputs", "after `runs`", "after `offsets`")
    print_row(*(f"{int(size) / 1e6:,.0f} MB" for size in output.split()))


def _times(folder: Path) -> None:
    repository = Path(__file__).parents[1]
    archive = subprocess.check_output(["git", "archive", _PEER], cwd=repository)
    (peer := folder / "peer").mkdir()
    subprocess.run(["tar", "-x"], input=archive, cwd=peer, check=True)
    subprocess.run([sys.executable, "-m", "compileall", "-q", peer / "codegen"], check=True)

    def clock(command: list[str], settings: dict[str, str]) -> float:
        """The time on the clock, since workers run side by side."""
        start = time.perf_counter()
        subprocess.run(
            command, cwd=folder, env=os.environ | settings, check=True, capture_output=True
        )
        return time.perf_counter() - start

    def opgen(tool: Path, *arguments: str, cache: str = "cache") -> float:
        settings = {"PYTHONPATH": tool / "codegen", "TORCHINDUCTOR_CACHE_DIR": folder / cache}
        command = [sys.executable, "-m", "opgen", *arguments]
        return clock(command, {name: str(path) for name, path in settings.items()})

    for tool, project in ((peer, "before"), (repository, "now")):
        opgen(tool, "init", project)
        opgen(tool, "build", project)
    commands = ((peer, ["before"]), (repository, ["now"]), (repository, ["now", "--quick"]))
    turns = []
    for run in range(_RUNS):
        turns.append(
            [opgen(tool, "test", *flags, cache=f"cache{run}{flags[0]}") for tool, flags in commands]
        )
        turns[-1].append(clock([sys.executable, "-c", "import torch"], {}))
    before, now, quick, torch = map(statistics.median, zip(*turns, strict=True))
    print_header(
        "`opgen test` on the project of `opgen init`", "", "time", f"x {_PEER}", "x default"
    )
    for name, taken in {
        _PEER: before,
        "default": now,
        "`--quick`": quick,
        "`import torch`": torch,
    }.items():
        print_row(name, duration(taken), f"{taken / before:.2f}", f"{taken / now:.2f}")
