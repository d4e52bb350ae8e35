"""Ops that measure `opgen test`: each planted fault must be caught, and no right op may fail."""

from corpus import awkward, wrong_derivatives, wrong_memory, wrong_values

__all__ = ["awkward", "wrong_derivatives", "wrong_memory", "wrong_values"]
