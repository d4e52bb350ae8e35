"""Loads a package's binary, after ruling out what would crash the process or run old code."""

import hashlib
import importlib
import json
import mmap
import os
import re
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import torch

from opgen.model.layout import BINARY, BUILD_FOLDER, BUILD_RECORD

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
    checksum, built_for = _read_stamp(binary)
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


def _read_stamp(binary: Path) -> tuple[str, str]:
    if binary.stat().st_size == 0:
        return "", ""
    with binary.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start = data.find(b"<opgen-stamp ")
        stamp = re.match(rb"<opgen-stamp (\w+) ([!-~]+)>", data[start : start + 200])
    return (stamp[1].decode(), stamp[2].decode()) if stamp else ("", "")


def _edited_source(root: Path, binary: Path) -> str:
    """A source or header that has changed since opgen's build made this binary."""
    if not (recorded := root / BUILD_FOLDER / PACKAGE / BUILD_RECORD).is_file():
        return ""
    record = json.loads(recorded.read_text("utf-8"))
    if record["binary"] != [binary.stat().st_mtime_ns, binary.stat().st_size]:
        return ""  # it was built by other means
    for name, checksum in record["sources"].items():
        path = root / name
        if path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() != checksum:
            return str(name)
    return ""
