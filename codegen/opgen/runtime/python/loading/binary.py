"""Loads a package's binary, after ruling out what would crash the process or run old code."""

import hashlib
import importlib
import mmap
import os
import re
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from urllib.parse import unquote

import torch

from opgen.model.building import SOURCES_END, SOURCES_START
from opgen.model.layout import BINARY

from ..op import Kernel, Op
from .provenance import FOLDER, PACKAGE, Provenance


class Binary:
    """Once one is made, the dispatcher has every C++ kernel."""

    def __init__(self, origin: Provenance) -> None:
        if problem := _find_problem(origin):
            raise ImportError(f"{PACKAGE} {problem}. {origin.cure}")
        try:
            self._module = importlib.import_module(f"{PACKAGE}.{BINARY}")
        except ImportError as error:
            raise ImportError(f"{PACKAGE} can't load its binary: {error}. {origin.cure}") from error
        self.path = Path(str(self._module.__file__))
        has_fast_path = hasattr(self._module, "register_fast_path") and _wants_fast_path()
        self.fast_ops = set(self._module.register_fast_path() if has_fast_path else ())

    def bind(self, op: Op, dispatch: Kernel) -> Kernel:
        """A function in C++ that calls the op, or `dispatch` if it is not on the fast path."""
        if op.name not in self.fast_ops:
            return dispatch
        qualified, _, overload = op.name.partition(".")
        bound: Kernel = self._module.bind(qualified, overload, dispatch)
        return bound

    def built_kernels(self, op: Op) -> list[tuple[str, str]]:
        """The dispatch key and the name of each kernel of a list that this build has."""
        built: list[tuple[str, str]] = self._module.built_kernels(op.name)
        return built

    def choose_kernel(self, op: Op, name: str, is_strict: bool) -> None:
        """With no name, the first kernel that fits runs again."""
        self._module.choose_kernel(op.name, name, is_strict)


def _wants_fast_path() -> bool:
    setting = os.environ.get("OPGEN_FAST_PATH", "").lower() or "on"
    if setting not in ("on", "off", "1", "0"):
        raise ImportError(f"OPGEN_FAST_PATH is '{setting}'. Set it to on or off.")
    return setting in ("on", "1")


def _find_problem(origin: Provenance) -> str:
    candidates = (FOLDER / (BINARY + suffix) for suffix in EXTENSION_SUFFIXES)
    binary = next(filter(Path.is_file, candidates), None)
    if binary is None:
        return "has not been built for this Python"
    checksum, _, built_for = _between(binary, "<opgen-stamp ", ">\0").partition(" ")
    if checksum != origin.cpp_checksum:
        return f"has a binary that is older than its {origin.spec_file}"
    if origin.spec and (edited := _edited_source(origin.spec.parent, binary)):
        return f"has a binary that is older than {edited}"
    running = str(torch.__version__)
    if built_for.startswith(">="):
        is_recent = torch.__version__ >= built_for.removeprefix(">=") + ".0.dev0"
        return "" if is_recent else f"needs torch{built_for}, but this is torch {running}"
    # A build by other means than opgen's knows only torch's release number.
    if built_for not in (running, re.sub(r"(\d+\.\d+\.\d+).*", r"\1", running)):
        return f"was built for torch {built_for}, but this is torch {running}"
    return ""


def _between(binary: Path, start: str, end: str) -> str:
    """The text that the binary holds between two marks, or "" if it has none."""
    if binary.stat().st_size == 0:
        return ""
    with binary.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        first = data.find(start.encode())
        last = data.find(end.encode(), first) if first >= 0 else -1
        return data[first + len(start) : last].decode(errors="replace") if last >= 0 else ""


def _edited_source(root: Path, binary: Path) -> str:
    """A source or header that has changed since this binary was built."""
    rows = _between(binary, SOURCES_START, SOURCES_END)
    for checksum, quoted in re.findall(r"(\w+) ([^\0]+)", rows):
        name = unquote(quoted, errors="surrogateescape")
        path = root / name
        if path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest()[:16] != checksum:
            return name
    return ""
