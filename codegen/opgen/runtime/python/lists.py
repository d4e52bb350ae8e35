"""What formulas over lists of tensors are written with. An item goes by its label, as `xs[2]`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from torch import Tensor

from .derivative import Derivative
from .values import LISTS, show


def has_item(labels: Iterable[str], name: str) -> bool:
    return any(label.startswith(f"{name}[") for label in labels)


def replaced(values: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    """`values` by name, with other tensors for some labels."""
    return {
        name: [tensors.get(f"{name}[{index}]", item) for index, item in enumerate(value)]
        if isinstance(value, list)
        else tensors.get(name, value)
        for name, value in values.items()
    }


def _labels(call: Derivative, name: str) -> list[str | None]:
    return [None if item is None else f"{name}[{i}]" for i, item in enumerate(call.values[name])]


def metadata_of_items(call: Derivative, name: str) -> list[Any]:
    return [label and call.metadata(label) for label in _labels(call, name)]


def incoming_items(call: Derivative, name: str) -> list[Any]:
    """Zeros for an item that has none, and None for one that is None."""
    return [
        label and (call.given[label] if label in call.given else call.metadata(label).zeros())
        for label in _labels(call, name)
    ]


def zipped(call: Derivative, where: str, *lists: Any) -> Iterable[Any]:
    if len({len(items) for items in lists}) > 1:
        counts = " and ".join(str(len(items)) for items in lists)
        call.fail(f"the formula at {where} zips lists of {counts} items")
    return zip(*lists, strict=True)


def total(call: Derivative, items: Sequence[Tensor]) -> Tensor:
    return sum(items[1:], items[0]) if items else next(iter(call.given.values())).new_zeros(())


def add_lists(call: Derivative, where: str, targets: Sequence[str], given: Any) -> None:
    """For a formula of which at least one target is a list."""

    def counted(what: str, count: int, terms: Any) -> Any:
        if not isinstance(terms, LISTS) or len(terms) != count:
            gave = f"{len(terms)} items" if isinstance(terms, LISTS) else show(terms)
            call.fail(f"the formula at {where} gave {gave} for {what}")
        return terms

    terms = counted(", ".join(targets), len(targets), given) if targets[1:] else [given]
    found: dict[str | None, Any] = {}
    for target, term in zip(targets, terms, strict=True):
        if not call.op.parameters[target].is_list:
            found[target] = term
        elif has_item(call.wanted, target):
            labels = _labels(call, target)
            items = counted(f"{target}, which has {len(labels)}", len(labels), term)
            found.update(zip(labels, items, strict=True))
    for label, term in found.items():
        if label is not None and label in call.wanted:
            if not isinstance(term, Tensor):
                call.fail(f"the formula at {where} gave {show(term)} for {label}")
            call.add(label, term)
