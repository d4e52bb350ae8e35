"""Runs opgen at each build: as the build backend, from a setup.py, or as a script for CMake."""

import importlib
import os
import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

# The git+URL@COMMIT of the opgen that each build installs. If it is empty, your own opgen runs.
OPGEN = ""
TORCH = ""  # installed with that, for a build that compiles where there is no torch
GENERATED = {"ops.yaml": "csrc/generated"}  # each YAML file, and its `generated_dir`
HOOKS = ("get_requires_for_build_", "prepare_metadata_for_build_", "build_")
_ROOT = Path(__file__).parent
_IS_SDIST = (_ROOT / "PKG-INFO").exists()  # which holds the generated files
_OUTSIDE = os.environ | {"PYTHONPATH": "", "PYTHONNOUSERSITE": ""}  # pip isolates with these
_run = partial(subprocess.run, capture_output=True, text=True)


def generate(spec: str = "ops.yaml") -> Any:
    """Regenerate, and return what a build of your own needs, as `opgen.generate` does."""
    if spec not in GENERATED:
        sys.exit(f"opgen: error: add {spec} to GENERATED in {__file__}.")
    return _generated("own_build").describe(_ROOT / spec, GENERATED[spec])


def run_opgen(*arguments: str) -> subprocess.CompletedProcess[str] | None:
    module, script = [sys.executable, "-P", "-m", "opgen"], [shutil.which("opgen") or ""]
    for command, env in ((module, None), (module, _OUTSIDE), (script, _OUTSIDE)):
        if command[0] and "opgen, version" in _run([*command, "--version"], env=env).stdout:
            return _run([*command, *arguments], env=env)
    return None


def _generated(module: str) -> Any:
    for spec, folder in GENERATED.items():
        path, flag = _ROOT / spec, "--if-stale" if _IS_SDIST else "--verify-calls"
        if done := run_opgen("generate", flag, str(path)):
            print(done.stderr, end="", file=sys.stderr)
            if done.returncode and not _IS_SDIST:
                sys.exit(done.returncode)
        sys.path.append(str(path.parent / folder / "backend"))
        if not Path(sys.path[-1], "opgen_backend/hooks.py").is_file():
            install = f"put opgen on PATH. Install it from {OPGEN or 'its git URL'}, not from PyPI"
            cure = f"upgrade opgen, or correct GENERATED in {__file__}" if done else install
            sys.exit(f"opgen: error: {folder} is missing. To generate it, {cure}.")
    return importlib.import_module(f"opgen_backend.{module}")


def _hook(name: str, *args: Any, **kwargs: Any) -> Any:
    if not name.startswith("get_requires") or not OPGEN or _IS_SDIST:
        return getattr(_generated("hooks"), name)(*args, **kwargs)
    url = re.sub(r"^git\+(\w+://[^/]*[^@]*).*", r"\1", OPGEN)
    if not shutil.which("git") or _run(["git", "ls-remote", "--", url]).returncode:
        sys.exit(f"opgen: error: git can't fetch {OPGEN}. Change OPGEN in {Path(__file__).name}.")
    find_torch = [sys.executable, "-P", "-c", "import importlib.metadata as m; m.version('torch')"]
    lacks_torch = TORCH and "sdist" not in name and _run(find_torch, env=_OUTSIDE).returncode
    return [f"opgen @ {OPGEN}", *([TORCH] if lacks_torch else [])]


def __getattr__(name: str) -> Any:
    if not name.startswith(HOOKS):
        raise AttributeError(name)
    return partial(_hook, name)


if __name__ == "__main__":
    generate(*sys.argv[1:])
