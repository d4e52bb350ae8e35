"""Tells whether an ops.yaml has changed, without a YAML parser."""

from __future__ import annotations

import codecs
import hashlib
import re

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_COMMENT = re.compile(r"""^([^'"#\n]*?)(?<!\S)#.*$""", re.MULTILINE)
_BLOCK_INDICATOR = re.compile(r":[ \t]+[>|][-+]?[ \t]*$", re.MULTILINE)


def decode(data: bytes) -> str:
    encoding = next(
        (name for mark, name in _BYTE_ORDER_MARKS if data.startswith(mark)), "utf-8-sig"
    )
    return re.sub(r"\r\n?", "\n", data.decode(encoding))


def digest(text: str) -> str:
    """A checksum that comments, spacing and folded lines don't change."""
    text = _BLOCK_INDICATOR.sub(":", _COMMENT.sub(r"\1", text))
    return hashlib.sha256("".join(text.split()).encode()).hexdigest()[:16]
