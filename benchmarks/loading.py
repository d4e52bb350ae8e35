"""What it costs to get an op into a process that has imported torch."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.tables import print_header, print_row
from opgen.cli.scaffold import initialize
from opgen.verify.bench.timing import duration

_TIMED = """
import time
start = time.perf_counter()
import torch
middle = time.perf_counter()
{statement}
print(middle - start, time.perf_counter() - middle)
"""
_STATEMENTS = {
    "import a package": "import myops",
    "`opgen.load`, with `import opgen`": "import opgen; opgen.load('../ops.yaml')",
}
_RUNS = 7


def loading(_device: str) -> None:
    print_header("The project of `opgen init --python`", "", "time", "x `import torch`")
    with tempfile.TemporaryDirectory() as folder:
        initialize(project := Path(folder, "myops"), is_python=True)
        for name, statement in _STATEMENTS.items():
            runs = [_seconds(statement, project / "python") for _ in range(_RUNS)]
            torch, own = map(statistics.median, zip(*runs, strict=True))
            print_row(name, duration(own), f"{own / torch:.2f}")


def _seconds(statement: str, folder: Path) -> list[float]:
    settings = os.environ | {"OPGEN_CACHE_DIR": "off"}
    settings.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [sys.executable, "-c", _TIMED.format(statement=statement)]
    return list(map(float, subprocess.check_output(command, cwd=folder, env=settings).split()))
