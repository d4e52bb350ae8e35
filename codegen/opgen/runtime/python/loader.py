"""Loads a package's binary, after ruling out what would crash the process or run old code."""

from __future__ import annotations

import importlib
import mmap
import re
import shlex
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from types import ModuleType

import torch

from . import private
from .spec_file import decode, digest

BINARY = "_opgen_C"
_GENERATED = __name__.removesuffix("._runtime.loader")
_PACKAGE = _GENERATED.rpartition(".")[0]
_FOLDER = Path(__file__).parents[2]


@dataclass(frozen=True)
class Origin:
    """What a package was generated from."""

    namespace: str
    spec_file: str
    spec_digest: str
    cpp_checksum: str


def check_can_load(origin: Origin, op_names: Iterable[str]) -> None:
    spec = _spec_file(origin)
    if spec and digest(decode(spec.read_bytes())) != origin.spec_digest:
        raise ImportError(f"{_PACKAGE} is older than its {origin.spec_file}. {_cure(origin)}")
    if problem := _find_problem(origin):
        raise ImportError(f"{_PACKAGE} {problem}. {_cure(origin)}")
    _check_namespace(origin.namespace, op_names)


def import_binary(origin: Origin) -> ModuleType:
    try:
        return importlib.import_module(f"{_PACKAGE}.{BINARY}")
    except ImportError as error:
        raise ImportError(f"{_PACKAGE} can't load its binary: {error}. {_cure(origin)}") from error


def _spec_file(origin: Origin) -> Path | None:
    """The ops.yaml, if the package is imported from its project."""
    top = _FOLDER.parents[_PACKAGE.count(".")]
    spec = top.parent / origin.spec_file
    return spec if top.name == "python" and spec.is_file() else None


def _cure(origin: Origin) -> str:
    if spec := _spec_file(origin):
        return f"Run `opgen build {shlex.quote(str(spec))}`, or `pip install -e .` in that folder."
    return "Build it from source: `pip install --no-build-isolation --force-reinstall --no-deps .`"


def _find_problem(origin: Origin) -> str:
    candidates = (_FOLDER / (BINARY + suffix) for suffix in EXTENSION_SUFFIXES)
    binary = next(filter(Path.is_file, candidates), None)
    if binary is None:
        return "has not been built for this Python"
    checksum, built_for = _read_stamp(binary)
    if checksum != origin.cpp_checksum:
        return f"has a binary that is older than its {origin.spec_file}"
    running = str(torch.__version__)
    if built_for.startswith(">="):
        is_recent = torch.__version__ >= built_for.removeprefix(">=") + ".0.dev0"
        return "" if is_recent else f"needs torch{built_for}, but this is torch {running}"
    # A build by other means than opgen's knows only torch's release number.
    if built_for not in (running, re.sub(r"(\d+\.\d+\.\d+).*", r"\1", running)):
        return f"was built for torch {built_for}, but this is torch {running}"
    return ""


def _read_stamp(binary: Path) -> tuple[str, str]:
    if binary.stat().st_size == 0:
        return "", ""
    with binary.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start = data.find(b"<opgen-stamp ")
        stamp = re.match(rb"<opgen-stamp (\w+) ([!-~]+)>", data[start : start + 200])
    return (stamp[1].decode(), stamp[2].decode()) if stamp else ("", "")


def _check_namespace(namespace: str, op_names: Iterable[str]) -> None:
    cure = "Import only one of them, or give one another `namespace:` and build it again."
    for name, module in list(sys.modules.items()):
        if name.endswith("._generated._ops") and name != f"{_GENERATED}._ops":
            library = vars(module).get("library")
            if library is not None and library.origin.namespace == namespace:
                other = name.removesuffix("._generated._ops")
                raise ImportError(
                    f"{_PACKAGE} and {other} both claim the namespace '{namespace}'. {cure}"
                )
    if taken := next(filter(private.is_registered, op_names), None):
        raise ImportError(f"{_PACKAGE} defines {taken}, as another library already has. {cure}")
