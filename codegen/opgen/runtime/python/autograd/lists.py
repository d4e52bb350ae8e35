"""What formulas over lists of tensors are written with. `where` is their place in the YAML."""

from collections.abc import Iterable, Mapping, Sequence

from torch import Tensor

from ..errors import failure
from ..op import Op
from ..values import LISTS, show
from .formulas import Term


def zipped(op: Op, where: str, *lists: Sequence[object]) -> Iterable[tuple[object, ...]]:
    if len({len(items) for items in lists}) > 1:
        counts = " and ".join(str(len(items)) for items in lists)
        raise failure(op, f"the formula at {where} zips lists of {counts} items")
    return zip(*lists, strict=True)


def sum_of(items: Sequence[Tensor], other: Tensor) -> Tensor:
    """The sum of no items is a zero like `other`."""
    return sum(items[1:], items[0]) if items else other.new_zeros(())


def list_terms_for(
    op: Op, where: str, needs: Mapping[str, bool | Sequence[bool]], given: object
) -> list[Term]:
    """`terms_for`, where at least one target is a list."""

    def counted(what: str, count: int, terms: object) -> Sequence[object]:
        if not isinstance(terms, LISTS) or len(terms) != count:
            gave = f"{len(terms)} items" if isinstance(terms, LISTS) else show(terms)
            raise failure(op, f"the formula at {where} gave {gave} for {what}")
        return terms

    def checked(label: str, need: bool | Sequence[bool], term: object) -> Term:
        if isinstance(need, Sequence):
            if not any(need):
                return None
            items = counted(f"{label}, which has {len(need)}", len(need), term)
            return [checked(f"{label}[{i}]", need[i], item) for i, item in enumerate(items)]
        if not need:
            return None
        if not isinstance(term, Tensor):
            raise failure(op, f"the formula at {where} gave {show(term)} for {label}")
        return term

    terms = counted(", ".join(needs), len(needs), given) if len(needs) > 1 else [given]
    return [checked(name, needs[name], term) for name, term in zip(needs, terms, strict=True)]
