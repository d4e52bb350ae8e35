"""Reaches the Python environment that a package is being installed into."""

import os
import subprocess
import sys
import tempfile


def is_isolated_by_pip() -> bool:
    return "pip-build-env" in os.environ.get("PYTHONPATH", "")


def run_in_target(arguments: list[str]) -> subprocess.CompletedProcess[str]:
    """Run Python as it is outside pip's build isolation, which works through PYTHONPATH."""
    python = [sys.executable, "-E"] if is_isolated_by_pip() else [sys.executable]
    with tempfile.TemporaryDirectory() as empty:
        return subprocess.run([*python, *arguments], cwd=empty, capture_output=True, text=True)
