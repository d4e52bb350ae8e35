"""The hooks that pip and uv call: those of setuptools, with the generated files and the binary."""

import importlib
import shlex
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from typing import Any

from setuptools.build_meta import __legacy__ as build_meta  # a setup.py may import its neighbours

from .current import current_manifest
from .manifest import BuildError, Manifest

_Settings = dict[str, str | list[str]]  # pip's --config-settings


@cache
def generated() -> Manifest:
    return current_manifest(Path.cwd(), Path(__file__).parents[2])  # a project's copy runs


def extension() -> Any:
    """The module that builds a binary. A project that has none doesn't carry it."""
    if not Path(__file__).with_name("extension.py").is_file():
        raise BuildError("the YAML file that has a binary must come first in GENERATED.")
    return importlib.import_module(".extension", __package__)


def _with_our_command(config_settings: _Settings | None) -> _Settings:
    given = (config_settings or {}).get("--global-option", [])
    words = shlex.split(given) if isinstance(given, str) else given
    words = [f"--command-packages={__package__}", *words, "add_generated"]
    return {**(config_settings or {}), "--global-option": words}


def _explained(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def hook(*args: Any, **kwargs: Any) -> Any:
        try:
            generated()
            return function(*args, **kwargs)
        except BuildError as error:
            raise SystemExit(f"opgen: error: {error}") from None

    return hook


def _extended(function: Callable[..., str]) -> Callable[..., str]:
    @_explained
    def hook(folder: str, config_settings: _Settings | None = None, *args: Any, **kw: Any) -> str:
        return function(folder, _with_our_command(config_settings), *args, **kw)

    return hook


@_explained
def get_requires_for_build_wheel(config_settings: _Settings | None = None) -> list[str]:
    ours = extension().requirements() if generated().sources else []  # setup.py may import torch
    return ours or build_meta.get_requires_for_build_wheel(config_settings)


get_requires_for_build_editable = get_requires_for_build_wheel
get_requires_for_build_sdist = _explained(build_meta.get_requires_for_build_sdist)
prepare_metadata_for_build_wheel = _extended(build_meta.prepare_metadata_for_build_wheel)
prepare_metadata_for_build_editable = _extended(build_meta.prepare_metadata_for_build_editable)
build_wheel = _extended(build_meta.build_wheel)
build_editable = _extended(build_meta.build_editable)
build_sdist = _extended(build_meta.build_sdist)
