"""Chooses which ops' files are compiled as one.

Even with a precompiled header, each file costs seconds for torch's templates, and a fraction of
that for its op. Batches last from build to build, so that an added or edited op is compiled alone.
"""

from __future__ import annotations

import hashlib
import json
import math
from collections import defaultdict
from pathlib import Path, PurePosixPath

from opgen.model.targets import CPP_NAMESPACES

from .files import write_if_changed
from .manifest import Manifest

_RECORD = "batches.json"
_LARGEST = 10


def plan_batches(folder: Path, manifest: Manifest, ops: list[str], jobs: int) -> list[list[str]]:
    """Put each source file of `ops` in one batch, and record the choice in `folder`."""
    texts = {source: (manifest.root / source).read_bytes() for source in ops}
    includes = [f'/{PurePosixPath(header).name}"'.encode() for header in _clashing(manifest)]
    alone = [source for source in ops if any(include in texts[source] for include in includes)]
    digests = {s: hashlib.sha256(text).hexdigest() for s, text in texts.items() if s not in alone}

    unchanged = ([s for s in batch if batch[s] == digests.get(s)] for batch in _recorded(folder))
    batches = list(filter(None, unchanged))
    rest = sorted(digests.keys() - {source for batch in batches for source in batch})
    count = max(math.ceil(len(rest) / _LARGEST), min(len(rest), jobs))
    batches += [rest[start::count] for start in range(count)]

    record = [{source: digests[source] for source in batch} for batch in batches]
    write_if_changed(folder / _RECORD, json.dumps(record, indent=2).encode())
    return batches + [[source] for source in alone]


def _recorded(folder: Path) -> list[dict[str, str]]:
    try:
        return list(json.loads((folder / _RECORD).read_bytes()))
    except (OSError, ValueError):
        return []


def _clashing(manifest: Manifest) -> set[str]:
    """The headers whose kernel shares its name, or whose namespace hides one that others use."""
    declared = [kernel for kernel in manifest.kernels if kernel.header]
    meanings = defaultdict(set)
    for kernel in declared:
        meanings[kernel.function].add(kernel.signature)
        parts = kernel.function.split("::")
        for length in range(1, len(parts)):
            meanings["::".join(parts[:length])].add("a namespace")
    return {
        kernel.header
        for kernel in declared
        if len(meanings[kernel.function]) > 1
        or CPP_NAMESPACES.intersection(kernel.function.split("::")[1:-1])
    }
