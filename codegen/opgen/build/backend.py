"""A build backend for pip and uv: setuptools, after generating and compiling."""

from __future__ import annotations

import json
import os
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
from setuptools.command.build_ext import build_ext

from .compile import compile_project
from .files import locked
from .manifest import BINARY, BuildError, Manifest, read_manifest
from .sources import distributed_files
from .spec_file import decode, digest
from .torch_install import REQUIREMENT, find_torch, is_isolated_by_pip, run_in_target

_IS_OPGEN_ITSELF = __package__ == "opgen.build"


def _skips_build() -> bool:
    return os.environ.get("OPGEN_SKIP_BUILD", "").lower() not in ("", "0", "false", "off")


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


@cache
def _generated() -> Manifest:
    root = Path.cwd()
    manifest = read_manifest(root)
    spec = root / (manifest.spec_file if manifest else "ops.yaml")
    if not spec.is_file():
        raise BuildError(f"there is no {spec.name} beside pyproject.toml.")
    is_current = manifest and manifest.spec_digest == digest(decode(spec.read_bytes()))
    if manifest and os.environ.get("OPGEN_ABI", "").lower() not in ("", manifest.abi):
        is_current = False
    # A source distribution is built as it was released, whatever opgen is at hand.
    is_released = is_current and (root / "PKG-INFO").exists()
    done = None if is_released else _run_opgen("generate", str(spec))
    if done and done.returncode != 0:
        raise SystemExit(done.stdout + done.stderr)
    manifest = read_manifest(root)
    if manifest is None or not (done or is_current):
        raise BuildError(
            f"{spec.name} or OPGEN_ABI has changed, and opgen is out of reach."
            f" Install opgen, run `opgen generate {spec.name}`, and build again."
        )
    return manifest


@cache
def _positions() -> dict[str, str]:
    done = _run_opgen("positions", str(Path.cwd() / _generated().spec_file))
    positions: dict[str, str] = json.loads(done.stdout) if done and done.returncode == 0 else {}
    return positions


def _compile() -> Path | None:
    manifest = _generated()
    if _skips_build():
        return None
    with locked(manifest.root) as lock:
        return compile_project(manifest, _positions, lock)


@contextmanager
def _with_extension(sources: list[str], binary: Path | None = None) -> Iterator[None]:
    """Tell setuptools of the binary, so that it tags the wheel and lists the sources."""

    class CopyBinary(build_ext):
        def build_extension(self, ext: Any) -> None:
            if ext is not extension:
                return super().build_extension(ext)
            target = Path(self.get_ext_fullpath(ext.name))
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(str(binary), target)

    def setup(**options: Any) -> Any:
        if sources or binary:
            options["ext_modules"] = [*options.get("ext_modules", []), extension]
            options["cmdclass"] = {**options.get("cmdclass", {}), "build_ext": CopyBinary}
        # In a folder that lasts, files of ops that are gone would find their way into the wheel.
        options.setdefault("options", {}).setdefault("build", {})["build_base"] = scratch
        if binary and is_stable:
            options["options"].setdefault("bdist_wheel", {})["py_limited_api"] = "cp311"
        return original(**options)

    name, is_stable = f"{_generated().package}.{BINARY}", _generated().abi == "stable"
    extension = setuptools.Extension(name, sources, py_limited_api=is_stable)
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
    # The torch that will run the ops is the one to build against, so none is fetched if it exists.
    return [] if _skips_build() or find_torch() else [REQUIREMENT]


@_hook
def build_wheel(*args: Any, **kwargs: Any) -> str:
    with _with_extension([], _compile()):
        return build_meta.build_wheel(*args, **kwargs)


@_hook
def build_editable(*args: Any, **kwargs: Any) -> str:
    _compile()
    return build_meta.build_editable(*args, **kwargs)


@_hook
def build_sdist(*args: Any, **kwargs: Any) -> str:
    with _with_extension(distributed_files(_generated())):
        return build_meta.build_sdist(*args, **kwargs)


get_requires_for_build_editable = get_requires_for_build_wheel
get_requires_for_build_sdist = _hook(build_meta.get_requires_for_build_sdist)
prepare_metadata_for_build_wheel = _hook(build_meta.prepare_metadata_for_build_wheel)
prepare_metadata_for_build_editable = _hook(build_meta.prepare_metadata_for_build_editable)
