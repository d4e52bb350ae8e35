"""A build backend for pip and uv: setuptools, after generating and compiling."""

import importlib
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from pathlib import Path
from typing import Any
from unittest.mock import patch

import setuptools
from setuptools import build_meta

from opgen.layout import GENERATED

from .environment import is_isolated_by_pip, run_in_target
from .manifest import BuildError, Manifest, read_manifest

_IS_OPGEN_ITSELF = __package__ == "opgen.build"
_FOLDER = GENERATED if _IS_OPGEN_ITSELF else Path(__file__).parents[2]


def _run_opgen(*arguments: str) -> subprocess.CompletedProcess[str] | None:
    """None if opgen is out of reach."""
    environment = dict(os.environ)
    if _IS_OPGEN_ITSELF:
        command = [sys.executable, "-m", "opgen"]
        paths = (str(Path(__file__).parents[2]), environment.get("PYTHONPATH"))
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    elif run_in_target(["-c", "import opgen.emit"]).returncode == 0:
        return run_in_target(["-m", "opgen", *arguments])
    elif script := shutil.which("opgen"):
        command = [script]
        if is_isolated_by_pip():
            del environment["PYTHONPATH"]
    else:
        return None
    return subprocess.run(
        [*command, *arguments], env=environment, capture_output=True, text=True, check=False
    )


def _of_spec_file(manifest: Manifest, function: str) -> Any:
    """What a function of spec_file.py gives, from the package's copy. None if that is missing."""
    path, spec = manifest.package_dir / "_generated/_runtime/spec_file.py", Path(manifest.spec_file)
    return runpy.run_path(str(path))[function](spec, manifest.include) if path.is_file() else None


@cache
def _generated() -> Manifest:
    root = Path.cwd()
    manifest = read_manifest(root, _FOLDER)
    spec = root / (manifest.spec_file if manifest else "ops.yaml")
    if not spec.is_file():
        raise BuildError(f"there is no {spec.name} beside pyproject.toml.")
    is_current = manifest and manifest.spec_digest == _of_spec_file(manifest, "current_digest")
    if manifest and os.environ.get("OPGEN_ABI", "").lower() not in ("", manifest.abi):
        is_current = False
    # A source distribution is built as it was released, whatever opgen is at hand.
    is_released = is_current and (root / "PKG-INFO").exists()
    done = None if is_released else _run_opgen("generate", "--verify-calls", str(spec))
    if done and done.returncode != 0:
        raise SystemExit(done.stdout + done.stderr)
    if (manifest := read_manifest(root, _FOLDER)) is None and done:
        raise BuildError("`generated_dir` has changed. Change backend-path in pyproject.toml.")
    if manifest is None or not (done or is_current):
        raise BuildError(
            f"{spec.name} or OPGEN_ABI has changed, and opgen is out of reach."
            f" Install opgen, run `opgen generate {spec.name}`, and build again."
        )
    return manifest


def _extension() -> Any:
    """The module that builds a binary. A project that has none doesn't carry it."""
    return importlib.import_module(".extension", __package__) if _generated().sources else None


@contextmanager
def _setup_changed(change: Callable[[dict[str, Any]], None]) -> Iterator[None]:
    def setup(**options: Any) -> Any:
        # In a folder that lasts, files of ops that are gone would find their way into the wheel.
        options.setdefault("options", {}).setdefault("build", {})["build_base"] = scratch
        change(options)
        return original(**options)

    original = setuptools.setup
    with tempfile.TemporaryDirectory() as scratch, patch.object(setuptools, "setup", setup):
        yield


def _hook(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def hook(*args: Any, **kwargs: Any) -> Any:
        try:
            _generated()
            return function(*args, **kwargs)
        except BuildError as error:
            raise SystemExit(f"opgen: error: {error}") from None

    return hook


@_hook
def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    return _extension().requirements() if _extension() else []


@_hook
def build_wheel(*args: Any, **kwargs: Any) -> str:
    binary = _extension() and _extension().build(_generated())
    with _setup_changed(lambda options: binary and _extension().add(options, _generated(), binary)):
        return build_meta.build_wheel(*args, **kwargs)


@_hook
def build_editable(*args: Any, **kwargs: Any) -> str:
    if _extension():
        _extension().build(_generated())
    return build_meta.build_editable(*args, **kwargs)


@_hook
def build_sdist(*args: Any, **kwargs: Any) -> str:
    spec, folder = Path(_generated().spec_file), Path(_generated().generated_dir)
    found = [spec, *_of_spec_file(_generated(), "included"), *folder.rglob("*.*")]
    files = [str(path) for path in found if path.suffix != ".pyc"]
    files += _extension().distributed_files(_generated()) if _extension() else []

    def add_files(options: dict[str, Any]) -> None:
        options["data_files"] = [*options.get("data_files", []), ("", files)]

    with _setup_changed(add_files):
        return build_meta.build_sdist(*args, **kwargs)


get_requires_for_build_editable = get_requires_for_build_wheel
get_requires_for_build_sdist = _hook(build_meta.get_requires_for_build_sdist)
prepare_metadata_for_build_wheel = _hook(build_meta.prepare_metadata_for_build_wheel)
prepare_metadata_for_build_editable = _hook(build_meta.prepare_metadata_for_build_editable)
