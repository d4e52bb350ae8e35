"""How the arguments under `axes` follow their tensors when vmap makes one call of a batch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .values import LISTS


@dataclass(frozen=True)
class Axes:
    tensors: Mapping[str, str]  # by the argument that holds an axis of each

    def follow(self, values: dict[str, Any], name: str, place: int, is_merged: bool) -> bool:
        """The batch has just been put at `place` in a tensor. False if no axis can say the same."""
        rank = values[name].dim() - (not is_merged)
        for argument in (argument for argument, of in self.tensors.items() if of == name):
            given = values[argument]
            axes = given if isinstance(given, LISTS) else [given]
            # With no axis, an op usually works along all of them.
            if not axes or not all(axis is not None and -rank <= axis < rank for axis in axes):
                return False
            axes = [axis % rank for axis in axes]
            if is_merged and place in axes:
                return False
            axes = [axis + (axis >= place and not is_merged) for axis in axes]
            values[argument] = axes if isinstance(given, LISTS) else axes[0]
        return True
