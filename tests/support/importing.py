"""`opgen import`, on modules that stand in for compiled ones."""

import sys
import types
from unittest.mock import patch

from support.commands import invoke


class _Function:
    __class__ = types.BuiltinFunctionType


def import_module(folder, module, *arguments, code=0):
    sys.modules[module.__name__] = module
    try:
        with patch.object(sys, "path", list(sys.path)):
            return invoke(folder, "import", module.__name__, *arguments, code=code)
    finally:
        del sys.modules[module.__name__]


def import_pybind(folder, docstrings, *arguments, code=0):
    """Runs the command on the module `bound`, whose functions have these docstrings."""
    module = types.ModuleType("bound")
    for docstring in docstrings:
        function = _Function()
        function.__name__, function.__doc__ = docstring.partition("(")[0], docstring
        setattr(module, function.__name__, function)
    return import_module(folder, module, "--pybind", *arguments, code=code)
