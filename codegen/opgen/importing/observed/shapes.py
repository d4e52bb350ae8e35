"""Names the dims of an op's tensors, with one name for those that agree in every call."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count, product

from opgen.importing.observed.seen import (
    ENOUGH,
    PLENTY,
    Column,
    Seen,
    column,
    distinct,
    explains,
    shape_of,
)
from opgen.importing.observed.sizes import Size, input_size, result_size, seen_with
from opgen.model.schema import Schema

_MOST_PEELED = 2  # dims at either end of a group
_Split = tuple[int, int]  # how many dims stand before the group, and after it


class Names:
    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = set(taken)

    def new(self, letters: str) -> str:
        numbered = (f"{letters[0]}{number}" for number in count(2))
        name = next(one for one in chain(letters, numbered) if one not in self._taken)
        self._taken.add(name)
        return name


class Shapes:
    def __init__(self, schema: Schema, calls: Sequence[Seen], names: Names) -> None:
        self.calls, self.names = calls, names
        tensors = [value.name for value in schema.values.values() if value.is_tensor]
        self.shapes = {name: column(calls, name, shape_of) for name in tensors}
        given = (
            self.shapes[one.name]
            for one in schema.arguments
            if one.is_tensor and not one.is_optional
        )
        self.variety = len(set(zip(*given, strict=True)))  # of the arguments' shapes
        self.dims: dict[str, Column] = {}
        self.leading: set[str] = set()  # the dims that come first in a tensor
        self.groups: dict[str, Column] = {}
        self.arguments: dict[str, Column] = {}
        self.doubts: list[str] = []
        for argument in (one for one in schema.arguments if one.base in ("int", "SymInt")):
            if not argument.is_list:
                self.arguments[argument.name] = column(calls, argument.name)
                continue
            lists = self.groups[argument.name] = column(calls, argument.name, tuple)
            for index in range(min(map(len, distinct(lists)), default=0)):
                self.arguments[f"{argument.name}[{index}]"] = _item(lists, index)

    def of_input(self, name: str) -> list[str]:
        shared, axes = dict(self.dims), []
        for index, sizes in self._axes(name):
            if index is None:
                group = self._known_group(sizes) or self.names.new("SZYX")
                self.groups.setdefault(group, sizes)
                axes.append(f"*{group}")
                continue
            own = {dim: values for dim, values in self.dims.items() if dim not in shared}
            size = input_size(sizes, shared, own, self.arguments)
            size = size if size.text else self._new_dim(index, sizes, size.doubt)
            axes.append(self._noted(name, size))
        return axes

    def of_result(self, name: str, is_index: bool) -> list[str] | None:
        axes = []
        for index, sizes in self._axes(name):
            if index is None:
                if not (group := self._known_group(sizes)):
                    return None
                axes.append(f"*{group}")
            elif self._depends_on_data(sizes):
                axes.append("dynamic()")
            else:
                size = result_size(sizes, self.dims, self.arguments, self.variety, is_index)
                axes.append(self._noted(name, size))
        return axes

    def rank_doubts(self) -> list[str]:
        is_fixed = any(len(set(map(len, distinct(one)))) == 1 for one in self.shapes.values())
        return ["other ranks may be valid"] if is_fixed and self.variety < ENOUGH else []

    def _new_dim(self, index: int, sizes: Column, doubt: str) -> Size:
        dim, found = self.names.new("NMKBPQR" if index == 0 else "DEFGHWC"), distinct(sizes)
        self.leading |= {dim} if index == 0 else set()
        halves = tuple(size and size / 2 for size in sizes)
        others = (
            _item(one, i) for one in self.shapes.values() if distinct(one) for i in _ends(one)
        )
        if len(found) >= ENOUGH and (half := next((o for o in others if o == halves), None)):
            self.dims[dim] = half
            return Size(f"2 * {dim}", "" if len(found) >= PLENTY else seen_with(sizes))
        self.dims[dim] = sizes
        is_fixed = len(found) == 1 and self.variety >= ENOUGH
        return Size(dim, f"{seen_with(sizes)}, and may have to be" if is_fixed else doubt)

    def _noted(self, tensor: str, size: Size) -> str:
        if size.doubt:
            self.doubts.append(f"{size.text} in {tensor} {size.doubt}")
        return size.text

    def _depends_on_data(self, sizes: Column) -> bool:
        first: dict[str, int] = {}
        pairs = zip(self.calls, sizes, strict=True)
        return any(first.setdefault(seen.call.shape, size) != size for seen, size in pairs)

    def _known_group(self, shapes: Column) -> str:
        return next((name for name, known in self.groups.items() if explains(known, shapes)), "")

    def _axes(self, name: str) -> list[tuple[int | None, Column]]:
        """The index and the sizes of each dim. A group, where the rank varies, has no index."""
        shapes = self.shapes[name]
        if len(ranks := set(map(len, distinct(shapes)))) == 1:
            return [(index, _item(shapes, index)) for index in range(ranks.pop())]
        before, after = max(_splits(shapes), key=lambda split: self._worth(shapes, split))
        return [
            *((index, _item(shapes, index)) for index in range(before)),
            (None, _middle(shapes, (before, after))),
            *((index, _item(shapes, index)) for index in range(-after, 0)),
        ]

    def _worth(self, shapes: Column, split: _Split) -> float:
        """How much a split has in common with the other tensors. A simpler one wins a tie."""
        others = [
            one for one in self.shapes.values() if distinct(one) and not explains(one, shapes)
        ]
        middle, peeled = _middle(shapes, split), [*range(split[0]), *range(-split[1], 0)]
        dims = [*self.arguments.values(), *(_item(o, i) for o in others for i in _ends(o))]
        shared = sum(any(explains(dim, _item(shapes, i)) for dim in dims) for i in peeled)
        is_anothers = any(_middle(one, way) == middle for one in others for way in _splits(one))
        return 4 * bool(self._known_group(middle)) + 2 * is_anothers + shared / 2 - len(peeled) / 3


def _least_rank(shapes: Column) -> int:
    return min(map(len, distinct(shapes)))


def _ends(shapes: Column) -> range:
    return range(-_least_rank(shapes), _least_rank(shapes))


def _splits(shapes: Column) -> Iterator[_Split]:
    for before, after in product(range(_MOST_PEELED + 1), repeat=2):
        if before + after <= _least_rank(shapes):
            yield before, after


def _item(shapes: Column, index: int) -> Column:
    return tuple(None if shape is None else shape[index] for shape in shapes)


def _middle(shapes: Column, split: _Split) -> Column:
    return tuple(None if one is None else one[split[0] : len(one) - split[1]] for one in shapes)
