"""What generated code costs to generate."""

from __future__ import annotations

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.projects import write_spec
from benchmarks.tables import print_header, print_row
from opgen.verify.bench.timing import duration


def generation(_device: str) -> None:
    print_header("`opgen generate`", "ops", "time", "peak memory", "x `import torch`")
    for count in (50, 500, 2500, 5000):
        turns = []
        for _ in range(3):
            with tempfile.TemporaryDirectory() as scratch:
                write_spec(Path(scratch), count)
                start = time.perf_counter()
                subprocess.run([sys.executable, "-c", "import torch"], check=True)
                peer = time.perf_counter() - start
                # A child's peak starts at its parent's, so a small process stands between.
                script = (
                    "import resource, subprocess, sys;"
                    "subprocess.run([sys.executable, '-m', 'opgen', 'generate'], check=True);"
                    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
                )
                start = time.perf_counter()
                output = subprocess.check_output([sys.executable, "-S", "-c", script], cwd=scratch)
                turns.append((time.perf_counter() - start, int(output.split()[-1]) / 1024, peer))
        ours, megabytes, peer = map(statistics.median, zip(*turns, strict=True))
        print_row(count, duration(ours), f"{megabytes:.0f} MB", f"{ours / peer:.2f}")
