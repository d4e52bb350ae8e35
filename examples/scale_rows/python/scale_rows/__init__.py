"""The ops of scale_rows."""

# This file is yours. A function defined below takes the place of a generated one of its name.
from ._generated import *  # noqa: F403
