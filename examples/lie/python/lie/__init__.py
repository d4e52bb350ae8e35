"""The ops of lie."""

# This file is yours. A function defined below takes the place of a generated one of its name.
from ._generated import *  # noqa: F403

# pdoc and Sphinx show the names in this list. Add those that you define here.
from ._generated import __all__ as __all__
