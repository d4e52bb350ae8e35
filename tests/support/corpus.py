"""The schemas of torch's own ops, from the installed torchgen."""

import importlib.util
import json
import re
from functools import cache
from pathlib import Path

_UNSUPPORTED = re.compile(r"\b(Storage|Stream|DeviceIndex|QScheme|Dimname)\b")
_VIEW = re.compile(r"->.*Tensor\([a-z]\)")


@cache
def native_schemas():
    folder = Path(importlib.util.find_spec("torchgen").origin).parent
    text = (folder / "packaged/ATen/native/native_functions.yaml").read_text()
    schemas = [s.partition("  #")[0].strip() for s in re.findall(r"^- func: (.*)$", text, re.M)]
    return [s for s in schemas if not _UNSUPPORTED.search(s) and not _VIEW.search(s)]


def spec_of(schemas, header):
    entries = (f"- func: {json.dumps(schema)}\n  dispatch: [CPU]\n" for schema in schemas)
    return f"{header}\nops:\n{''.join(entries)}"
