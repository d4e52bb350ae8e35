"""Ops that measure `opgen test`: each planted fault must be caught, and no right op may fail."""

from corpus import (
    awkward,
    awkward_models,
    awkward_random,
    awkward_references,
    wrong_corners,
    wrong_derivatives,
    wrong_memory,
    wrong_semantics,
    wrong_serving,
    wrong_sharding,
    wrong_values,
)

__all__ = [
    "awkward",
    "awkward_models",
    "awkward_random",
    "awkward_references",
    "wrong_corners",
    "wrong_derivatives",
    "wrong_memory",
    "wrong_semantics",
    "wrong_serving",
    "wrong_sharding",
    "wrong_values",
]
