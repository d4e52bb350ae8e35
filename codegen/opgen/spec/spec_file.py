"""Reads an ops.yaml as text, and tells whether it has changed. Projects carry a copy."""

import hashlib
import io
import json
from collections.abc import Iterable
from pathlib import Path


def decode(data: bytes) -> str:
    # YAML has JSON's encodings: UTF-8, UTF-16 and UTF-32.
    return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()


def included(spec: Path, patterns: Iterable[str]) -> list[Path]:
    found = (path for pattern in patterns for path in sorted(spec.parent.glob(pattern)))
    return [path for path in dict.fromkeys(found) if path != spec and path.is_file()]


def current_digest(spec: Path, patterns: Iterable[str]) -> str:
    return digest("\n".join(decode(p.read_bytes()) for p in (spec, *included(spec, patterns))))


def digest(text: str) -> str:
    """A checksum that ignores comments and line folding, wherever no quote could make them text."""
    kept: list[str] = []
    lines = iter(text.split("\n"))
    for line in lines:
        code = f" {line}".partition(" #")[0][1:]
        if "'" in code or '"' in code:
            kept.append(line)
            if line.count("'") % 2 or line.count('"') % 2 or "\\" in line:
                kept += lines  # the string may go on, and only a parser could tell how far
        elif words := code.split():
            is_entry = words[0] == "-" or words[0].endswith(":")
            indent = [str(code.index(words[0]))] if is_entry else []
            opens_block = len(words) > 1 and words[-2].endswith(":") and words[-1] in (">", ">-")
            kept += indent + (words[:-1] if opens_block else words)
    return hashlib.sha256("\n".join(kept).encode()).hexdigest()[:16]
