"""The build backend of opgen itself.

A wheel holds the tool alone. An editable install also builds `opgen_vision`, and so does a wheel
with `--config-settings vision=on`. That package is built as any project is, by generated hooks.
"""

import importlib
import os
import sys
from functools import partial
from pathlib import Path
from typing import Any

from setuptools import build_meta

from opgen.model.layout import GENERATED
from opgen.project import steps

_SWITCH = {"on": True, "off": False}


def _hook(name: str, *args: Any, **kwargs: Any) -> Any:
    settings = kwargs.get("config_settings") or next((a for a in args if isinstance(a, dict)), {})
    vision = settings.get("vision", "on" if name.endswith("editable") else "off")
    if vision not in _SWITCH:
        sys.exit(f"opgen: error: the config setting vision is '{vision}'. Set it to on or off.")
    if not _SWITCH[vision] and not name.endswith("sdist"):
        return getattr(build_meta, name)(*args, **kwargs)
    steps.generate(Path("ops.yaml"), os.environ.get("OPGEN_ABI", "").lower() or None)
    os.environ["OPGEN_WITH_VISION"] = (
        "sources" if name.endswith("sdist") else "built"
    )  # for setup.py
    sys.path.append(os.path.abspath(f"{GENERATED}/backend"))
    return getattr(importlib.import_module("opgen_backend.hooks"), name)(*args, **kwargs)


def __getattr__(name: str) -> Any:
    if name not in build_meta.__all__:
        raise AttributeError(name)
    return partial(_hook, name)
