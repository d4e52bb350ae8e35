"""A build backend for pip and uv: setuptools, after generating and compiling."""

import importlib
import os
import runpy
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import cache, partial, wraps
from pathlib import Path
from typing import Any

from setuptools.build_meta import __legacy__ as build_meta  # a setup.py may import its neighbours

from opgen.model.layout import GENERATED

from .environment import is_isolated_by_pip, run_in_target
from .manifest import BuildError, Manifest, read_manifest

_Settings = dict[str, str | list[str]]  # pip's --config-settings

_IS_OPGEN_ITSELF = __package__ == "opgen.build"
_FOLDER = GENERATED if _IS_OPGEN_ITSELF else Path(__file__).parents[2]


def _run_opgen(*arguments: str) -> subprocess.CompletedProcess[str] | None:
    """Run the opgen command. Return None if it is not installed."""
    run = partial(subprocess.run, capture_output=True, text=True)
    if _IS_OPGEN_ITSELF:
        return run([sys.executable, "-m", "opgen", *arguments], cwd=Path(__file__).parents[2])
    if run_in_target(["-c", "import opgen.emit"]).returncode == 0:
        return run_in_target(["-m", "opgen", *arguments])
    script = shutil.which("opgen")
    if script is None:
        return None
    environment = dict(os.environ)
    if is_isolated_by_pip():
        environment["PYTHONPATH"] = ""
    return run([script, *arguments], env=environment)


def of_spec_file(manifest: Manifest, function: str) -> Any:
    """Call a function of the package's copy of spec_file.py. Return None if that is missing."""
    path = manifest.package_dir / "_generated/_runtime/spec_file.py"
    if not path.is_file():
        return None
    return runpy.run_path(str(path))[function](Path(manifest.spec_file), manifest.include)


@cache
def generated() -> Manifest:
    root = Path.cwd()
    manifest = read_manifest(root, _FOLDER)
    spec = root / (manifest.spec_file if manifest else "ops.yaml")
    if not spec.is_file():
        raise BuildError(f"there is no {spec.name} beside pyproject.toml.")
    if manifest:
        abi = os.environ.get("OPGEN_ABI", "").lower() or manifest.abi
        if manifest.is_current(of_spec_file(manifest, "current_digest"), abi):
            # Only the opgen that wrote them may go on, to check the formulas against this torch.
            asked = None if (root / "PKG-INFO").exists() else _run_opgen("--version")
            if not asked or asked.stdout.split()[-1:] != [manifest.opgen_version]:
                return manifest
    if (done := _run_opgen("generate", "--verify-calls", str(spec))) is None:
        raise BuildError(
            f"{spec.name} or OPGEN_ABI has changed, or a generated file is missing."
            f" Install opgen, run `opgen generate {spec.name}`, and build again."
        )
    if done.returncode != 0:
        raise SystemExit(done.stdout + done.stderr)
    print(done.stdout, end="")
    if (manifest := read_manifest(root, _FOLDER)) is None:
        raise BuildError("`generated_dir` has changed. Change backend-path in pyproject.toml.")
    return manifest


def extension() -> Any:
    """The module that builds a binary. A project that has none doesn't carry it."""
    return importlib.import_module(".extension", __package__) if generated().sources else None


def _with_our_command(config_settings: _Settings | None) -> _Settings:
    given = (config_settings or {}).get("--global-option", [])
    words = shlex.split(given) if isinstance(given, str) else given
    words = [f"--command-packages={__package__}", *words, "add_generated"]
    return {**(config_settings or {}), "--global-option": words}


def _hook(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def hook(*args: Any, **kwargs: Any) -> Any:
        try:
            generated()
            return function(*args, **kwargs)
        except BuildError as error:
            raise SystemExit(f"opgen: error: {error}") from None

    return hook


@_hook
def get_requires_for_build_wheel(config_settings: _Settings | None = None) -> list[str]:
    ours = extension().requirements() if extension() else []  # torch, which setup.py may import
    return ours or build_meta.get_requires_for_build_wheel(config_settings)


@_hook
def build_wheel(
    wheel_directory: str, config_settings: _Settings | None = None, *args: Any, **kw: Any
) -> str:
    return build_meta.build_wheel(wheel_directory, _with_our_command(config_settings), *args, **kw)


@_hook
def build_editable(*args: Any, **kwargs: Any) -> str:
    if extension():
        extension().build(generated())
    return build_meta.build_editable(*args, **kwargs)


@_hook
def build_sdist(sdist_directory: str, config_settings: _Settings | None = None) -> str:
    return build_meta.build_sdist(sdist_directory, _with_our_command(config_settings))


get_requires_for_build_editable = get_requires_for_build_wheel
get_requires_for_build_sdist = _hook(build_meta.get_requires_for_build_sdist)
prepare_metadata_for_build_wheel = _hook(build_meta.prepare_metadata_for_build_wheel)
prepare_metadata_for_build_editable = _hook(build_meta.prepare_metadata_for_build_editable)
