"""`each`: rules that see one item of their lists at a time. items.cpp does the same."""

from collections.abc import Iterator, Sequence

from .call import Call
from .plans import Items


def each_item(
    call: Call, inputs: Sequence[str], variables: Sequence[str], results: Sequence[str] = ()
) -> Iterator[None]:
    """During each turn the lists stand for one item, and `variables` are unbound at its start."""
    lists = {name: call.values[name] for name in inputs}
    given = [name for name in inputs if lists[name] or not call.op.parameters[name].takes_none]
    count = len(lists[given[0]]) if given else 0
    for name in given:
        if len(lists[name]) != count:
            call.fail(f"{name} must be as long as {given[0]}, {count}, but has {len(lists[name])}")
    planned = []
    for index in range(count):
        call.suffix = f"[{index}]"
        call.values.update({name: items[index] if items else None for name, items in lists.items()})
        yield
        planned.append([call.plans[name] for name in results])
        for name in variables:
            call.bound.pop(name, None)
    call.suffix = ""
    call.values.update(lists)
    for column, name in enumerate(results):
        call.plans[name] = Items(plans=[row[column] for row in planned])
