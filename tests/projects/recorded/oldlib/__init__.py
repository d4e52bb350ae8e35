"""A library that has not moved: Python functions, and ops that it registers by hand."""

from . import registered  # noqa: F401
from .functional import linear  # noqa: F401
