"""Puts the checksums of a binary's sources into it, so that an import can tell that it is stale."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote

from opgen.model.building import SOURCES_END, SOURCES_START

from .files import write_if_changed
from .manifest import Manifest


def write_source_stamp(path: Path, manifest: Manifest, sources: Iterable[str]) -> Path:
    """Write a C++ file to compile into the binary. Do that before the sources are compiled."""
    rows = [SOURCES_START]
    for source in sorted(sources):
        checksum = hashlib.sha256((manifest.root / source).read_bytes()).hexdigest()[:16]
        rows.append(f"{checksum} {quote(source, errors='surrogateescape')}")
    rows.append(SOURCES_END)
    # One array keeps the rows together, and MSVC limits the length of one string.
    lines = [
        f'#include "{(manifest.root / manifest.generated_dir).as_posix()}/opgen/platform.h"\n',
        f'extern "C" OPGEN_EXPORT const char opgen_sources[][{max(map(len, rows)) + 1}] = {{',
        *(f'    "{row}",' for row in rows),
        "};\n",
    ]
    write_if_changed(path, "\n".join(lines).encode(errors="surrogateescape"))
    return path
