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

    def opgen(tool: Path, *arguments: str, cache: str = "") -> float:
        """The time on the clock, since workers run side by side."""
        settings = {"PYTHONPATH": str(tool / "codegen"), "TORCHINDUCTOR_CACHE_DIR": cache}
        start = time.perf_counter()
        command = [sys.executable, "-m", "opgen", *arguments]
        subprocess.run(
            command, cwd=folder, env=os.environ | settings, check=True, capture_output=True
        )
        return time.perf_counter() - start

    for tool, project in ((peer, "before"), (repository, "now")):
        opgen(tool, "init", project)
        opgen(tool, "build", project)
    commands = ((peer, ["before"]), (repository, ["now"]), (repository, ["now", "--quick"]))
    times: dict[str, list[list[float]]] = {"empty": [], "filled": []}
    for run in range(_RUNS):
        caches = [str(folder / f"cache{run}-{index}") for index in range(len(commands))]
        for turns in times.values():
            pairs = zip(commands, caches, strict=True)
            turns.append([opgen(tool, "test", *flags, cache=one) for (tool, flags), one in pairs])
    columns = (_PEER, "default", f"x {_PEER}", "`--quick`", "x default")
    print_header("`opgen test` on the project of `opgen init`", "Inductor's cache", *columns)
    for state, turns in times.items():
        before, now, quick = map(statistics.median, zip(*turns, strict=True))
        ratios = f"{now / before:.2f}", f"{quick / now:.2f}"
        print_row(state, duration(before), duration(now), ratios[0], duration(quick), ratios[1])
