"""The files of a recording, and how to tell that a folder is one."""

from __future__ import annotations

import json
from pathlib import Path

from opgen.build.manifest import BuildError

HEADER, LOG, COUNTS = "recording.json", "calls.jsonl", "counts.json"
FORMAT, VERSION = "opgen calls", 1


def data_file(run: Path, line: int) -> Path:
    return run / f"{line}.bin"


def damaged(path: Path, why: object, line: int = 0) -> BuildError:
    place = f"{path}:{line}" if line else path
    return BuildError(f"{place} is damaged: {why}. Delete {path.parent}, and record it again.")


def check_header(folder: Path) -> None:
    path = folder / HEADER
    if not path.is_file():
        why = f"it has no {HEADER}" if folder.is_dir() else "there is no such folder"
        raise BuildError(f"{folder} is not a recording of calls: {why}")
    try:
        header = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise damaged(path, error) from None
    match header:
        case {"format": str(name), "version": int(version)} if name == FORMAT and version > 0:
            if version > VERSION:
                reads = f"this opgen reads version {VERSION}. Upgrade opgen"
                raise BuildError(f"{folder} is a recording of version {version}, and {reads}.")
        case _:
            raise damaged(path, "it doesn't give the format and its version")
