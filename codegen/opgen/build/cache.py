"""Keeps what is the same for every project. It is never needed: any fault in it only costs time.

ninja runs this file as a script, in place of the compiler, so it imports nothing of opgen.
"""

from __future__ import annotations

import hashlib
import os
import re
import subprocess
import sys
import time
import uuid
import zlib
from contextlib import suppress
from pathlib import Path

LARGEST = 4 << 30  # bytes
HEADER_RECEIPT = ".receipt"
_SUFFIX = ".opgen"  # no other file is ever removed
# With these, an object holds the name of the folder that it was compiled in.
_FLAGS_OF_ONE_FOLDER = ("-g", "--coverage", "-fprofile")


def cache_root() -> Path | None:
    setting = os.environ.get("OPGEN_CACHE_DIR", "")
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "opgen")
    is_off = setting.lower() == "off"
    return None if is_off else Path(os.path.abspath(os.path.expanduser(setting or default)))


def compile_through_cache(source: str, output: str, command: list[str]) -> int:
    """Write `output`.tmp and `output`.d, as any compile step does. Return an exit code."""
    made = Path(f"{output}.tmp")
    rest = [f"-fmacro-prefix-map={Path(source).parent}/=opgen/", source]
    rest += ["-MMD", "-MT", output, "-MF", f"{output}.d"]
    root = cache_root()
    key = _key(command, rest) if root else None
    entry = _fetch(root / "compiled", key, made) if root and key else None
    if entry is None:
        if code := subprocess.run([*command, *rest, "-c", "-o", made]).returncode:
            return code
        if root and key:
            with suppress(OSError):
                entry = _store(root / "compiled", key, made.read_bytes())
    if output.endswith(HEADER_RECEIPT):
        _install_header(made, entry, _header_of(Path(output)))
    return 0


def _header_of(receipt: Path) -> Path:
    return receipt.with_suffix(".gch")


def _install_header(made: Path, entry: Path | None, header: Path) -> None:
    """Link to the cache's copy, since a precompiled header takes hundreds of megabytes.

    ninja would judge a link by the age of its target, so a receipt is the step's output.
    """
    made.replace(header)
    if entry:
        with suppress(OSError):
            made.symlink_to(entry)
            made.replace(header)
    made.write_text(_state(header))


def forget_lost_headers(folder: Path) -> None:
    """Make ninja precompile a header again if the cache has lost or changed it."""
    for receipt in folder.glob(f"*{HEADER_RECEIPT}"):
        if receipt.read_text() != _state(_header_of(receipt)):
            receipt.unlink()


def _state(path: Path) -> str:
    return f"{path.stat().st_size} {path.stat().st_mtime_ns}" if path.exists() else "missing"


def _key(command: list[str], rest: list[str]) -> str | None:
    """The preprocessed text shows every header as it is now, and what `-march=native` means."""
    text = subprocess.run([*command, *rest, "-E", "-P", "-dD", "-H"], capture_output=True)
    folders = [os.getcwd() for word in command if word.startswith(_FLAGS_OF_ONE_FOLDER)]
    key = hashlib.sha256(repr([command, folders]).encode() + text.stdout)
    # A precompiled header knows a `#pragma once` file by its bytes, comments and all.
    headers = map(os.fsdecode, re.findall(rb"^\.+ (.*)", text.stderr, re.MULTILINE))
    with suppress(OSError):
        for path in ("compiler.txt", *headers):
            key.update(Path(path).read_bytes())
        return None if text.returncode else key.hexdigest()[:32]
    return None


def _name(key: str, content: bytes) -> str:
    return f"{key}.{zlib.crc32(content):08x}{_SUFFIX}"


def _fetch(folder: Path, key: str, target: Path) -> Path | None:
    with suppress(OSError):
        for entry in folder.glob(f"{key}.*{_SUFFIX}"):
            content = entry.read_bytes()
            if entry.name != _name(key, content):
                entry.unlink()
                continue
            target.write_bytes(content)
            with suppress(OSError):
                os.utime(entry, ns=(time.time_ns(), entry.stat().st_mtime_ns))  # receipts hold that
            return entry
    return None


def _store(folder: Path, key: str, content: bytes) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    trim(folder, LARGEST - len(content))
    partial = folder / f"partial.{uuid.uuid4().hex}{_SUFFIX}"
    try:
        partial.write_bytes(content)
        return partial.replace(folder / _name(key, content))
    finally:
        partial.unlink(missing_ok=True)


def trim(folder: Path, room: int) -> None:
    """Remove the entries that were used longest ago, until the rest fit."""
    entries = [(entry.stat(), entry) for entry in folder.glob(f"*{_SUFFIX}")]
    for status, entry in sorted(entries, key=lambda pair: -pair[0].st_atime):
        room -= status.st_size
        if room < 0:
            entry.unlink(missing_ok=True)


if __name__ == "__main__":
    sys.exit(compile_through_cache(sys.argv[1], sys.argv[2], sys.argv[3:]))
