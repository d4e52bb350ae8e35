"""Where `opgen.load` keeps files."""

from __future__ import annotations

import atexit
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path


@cache
def own_folder() -> Path:
    """It lasts as long as this process, and a forked child leaves it alone."""
    folder, owner = tempfile.mkdtemp(prefix="opgen-"), os.getpid()
    atexit.register(lambda: shutil.rmtree(folder, True) if os.getpid() == owner else None)
    return Path(folder)


def cache_folder(name: str) -> Path:
    setting = os.environ.get("OPGEN_CACHE_DIR", "")
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "opgen")
    cache = own_folder() if setting.lower() == "off" else Path(setting or default)
    (folder := cache.expanduser().absolute() / name).mkdir(parents=True, exist_ok=True)
    return folder
