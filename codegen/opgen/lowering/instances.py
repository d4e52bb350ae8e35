"""The instances of a kernel's template that are compiled in files of their own."""

from __future__ import annotations

from itertools import product

from opgen.model import expr as e
from opgen.model.kernels import Kernel

Instance = dict[e.Instanced, e.Constant]


def has_own_files(kernel: Kernel) -> bool:
    """A template on dtypes alone shares a file with all others, since torch's headers are slow."""
    return bool(kernel.own_build) or kernel.is_instanced_by_values


def instances_of(kernel: Kernel) -> list[Instance]:
    """The last template argument varies fastest."""
    combinations = product(*(part.options for part in kernel.instanced))
    return [dict(zip(kernel.instanced, values, strict=True)) for values in combinations]


def words_of(instance: Instance) -> list[str]:
    """For the names of its file and its function."""
    return [str(one.value).lower().replace("-", "minus") for one in instance.values()]
