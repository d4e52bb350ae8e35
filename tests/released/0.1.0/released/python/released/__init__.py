"""The ops of released."""

# This file is yours. A function defined below takes the place of a generated one of its name.
from ._generated import *  # noqa: F403
