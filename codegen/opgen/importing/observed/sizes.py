"""Finds the expression that gives a size in every recorded call."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping
from itertools import chain, combinations_with_replacement
from typing import NamedTuple

from opgen.importing.observed.seen import ENOUGH, PLENTY, Column, distinct, explains

Atoms = Mapping[str, Column]  # dims and integer arguments, by how a rule writes them
_SMALL = 4  # the largest size that is more likely a constant than an argument
_DYNAMIC = "dynamic()"
_STEPS: dict[str, Callable[[int], int]] = {
    "{} + 1": lambda n: n + 1,
    "{} - 1": lambda n: n - 1,
    "2 * {}": lambda n: 2 * n,
}


class Size(NamedTuple):
    text: str
    doubt: str = ""


def near(atoms: Atoms) -> Iterator[tuple[str, Column]]:
    """Each atom, and then each that is one off, or doubled."""
    yield from atoms.items()
    for pattern, step in _STEPS.items():
        for name, values in atoms.items():
            yield pattern.format(name), tuple(None if n is None else step(n) for n in values)


def _of_two(atoms: Atoms) -> Iterator[tuple[str, Column]]:
    for sign, combine in (("*", operator.mul), ("+", operator.add)):
        for (a, left), (b, right) in combinations_with_replacement(atoms.items(), 2):
            pairs = zip(left, right, strict=True)
            yield f"{a} {sign} {b}", tuple(None if None in p else combine(*p) for p in pairs)


def _halves(atoms: Atoms) -> Iterator[tuple[str, Column]]:
    for name, values in atoms.items():
        yield f"{name} // 2", tuple(None if n is None else n // 2 for n in values)


def _fitting(candidates: Iterator[tuple[str, Column]], sizes: Column) -> list[str]:
    return [text for text, values in candidates if explains(values, sizes)]


def seen_with(sizes: Column) -> str:
    found = distinct(sizes)
    return (
        f"was always {found[0]}" if len(found) == 1 else f"was only {' or '.join(map(str, found))}"
    )


def input_size(sizes: Column, shared: Atoms, own: Atoms, arguments: Atoms) -> Size:
    """`shared` has the dims of other tensors, and `own` the earlier ones of this tensor.

    With no text, it is a dim of its own. That refuses no call, so it stands in for a weak guess.
    """
    found, atoms = distinct(sizes), {**shared, **own, **arguments}
    if len(found) > 1:
        fitting = _fitting(near(atoms), sizes)
    else:  # anything agrees with a constant, so only the likeliest is believed
        fitting = _fitting(reversed([*shared.items()]), sizes) if found[0] > 1 else []
    if not fitting or len(found) >= PLENTY:
        return Size(next(iter(fitting), ""))
    if fitting[0] in shared or fitting[0] in arguments:
        return Size(fitting[0], "" if len(found) >= ENOUGH else seen_with(sizes))
    return Size("", f"may be {fitting[0]}")


def result_size(sizes: Column, dims: Atoms, arguments: Atoms, shapes: int, is_index: bool) -> Size:
    """`shapes` is how many different sets of shapes the arguments had."""
    atoms, found = {**dims, **arguments}, distinct(sizes)
    fitting, few = _fitting(near(atoms), sizes), seen_with(sizes)
    if len(found) == 1:
        is_dim = bool(fitting) and fitting[0] in dims
        if shapes > 1 and not is_dim and (found[0] <= _SMALL or not fitting):
            return Size(str(found[0]), "" if shapes >= ENOUGH else few)
        return Size(fitting[0] if fitting else _DYNAMIC, few)
    if fitting:
        return Size(fitting[0], "" if len(found) >= ENOUGH else few)
    fitting = _fitting(chain(_of_two(atoms), _halves(atoms)), sizes)
    if not fitting:
        return Size(_DYNAMIC, "may have a formula")
    if is_index:  # a search often finds all that it may, and then seems to have a formula
        return Size(_DYNAMIC, f"may be {fitting[0]}")
    if len(found) <= ENOUGH:
        return Size(fitting[0], few)
    return Size(fitting[0], f"may be {fitting[1]}" if fitting[1:] else "")
