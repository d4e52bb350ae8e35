"""Compares two versions of an op's rules, by what they mean and not how they are written."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any

from opgen.compatibility.change import Change, breaking, to_judge
from opgen.model.dtypes import DTYPES
from opgen.model.expr import Kind, Variable, conjuncts
from opgen.model.project import Op, Rules, TensorRule
from opgen.spec.analysis.dtypes import possible_dtypes


def paired_values(old: Op, new: Op) -> dict[str, str]:
    """The new name of each argument that is still there, and of each return."""
    kept = {argument.name for argument in new.schema.arguments}
    names = {one.name: one.name for one in old.schema.arguments if one.name in kept}
    if len(old.schema.returns) == len(new.schema.returns):
        returns = zip(old.schema.returns, new.schema.returns, strict=True)
        names |= {was.name: now.name for was, now in returns}
    return names


def rule_changes(old: Op, new: Op) -> Iterator[Change]:
    renaming = _renaming(old.rules, new.rules)
    yield from _dtype_changes(old, new)
    for name, new_name in paired_values(old, new).items():
        was, now = old.rules.get(name), new.rules.get(new_name)
        if _meaning(was, renaming) != _meaning(now, {}):
            yield to_judge(f"the rule for '{name}' {_how(was, now)}")
        if (axis := old.rules.axes.get(name)) != new.rules.axes.get(name):
            state = f"no longer an axis of '{axis}'" if axis else "now checked as an axis"
            yield to_judge(f"'{name}' is {state}")
        if name in old.rules.host_ok and name not in new.rules.host_ok:
            yield breaking(f"'{name}' may no longer stay on the CPU")
    yield from _condition_changes(old.rules, new.rules, renaming)


def _dtype_changes(old: Op, new: Op) -> Iterator[Change]:
    losers: dict[str, list[str]] = {}  # by what they lose, since tensors often share a list
    for name, new_name in paired_values(old, new).items():
        was, now = possible_dtypes(name, old.rules), possible_dtypes(new_name, new.rules)
        if now is None or old.rules.get(name) is None:
            continue  # a first rule may only say what the kernel always needed
        if name not in old.rules.inputs:
            if was and (was.isdisjoint(now) or (was - now and not losers)):
                yield breaking(f"the return '{name}' was {_listed(was)}, and is {_listed(now)}")
        elif was is None:
            losers.setdefault(f"every dtype but {_listed(now)}", []).append(name)
        elif was - now:
            losers.setdefault(_listed(was - now), []).append(name)
    for lost, names in losers.items():
        yield breaking(f"dropped {lost} for {', '.join(map(repr, names))}")


def _listed(dtypes: set[str]) -> str:
    return ", ".join(dtype for dtype in DTYPES if dtype in dtypes)


def _condition_changes(old: Rules, new: Rules, renaming: Mapping[str, str]) -> Iterator[Change]:
    was = {one.text: set(conjuncts(_renamed(one.expr, renaming))) for one in old.require}
    now = {one.text: set(conjuncts(one.expr)) for one in new.require}
    gone = [text for text, parts in was.items() if parts.difference(*now.values())]
    added = [text for text, parts in now.items() if parts.difference(*was.values())]
    for text in dict.fromkeys(gone + added):
        if text in gone and text in added:
            yield to_judge(f"the condition `{text}` uses a name whose meaning changed")
        else:
            yield to_judge(f"{'no longer' if text in gone else 'now'} requires `{text}`")


def _how(was: TensorRule | None, now: TensorRule | None) -> str:
    if was and now and was.text == now.text:
        return f"is still `{now.text}`, but uses a name whose meaning changed"
    before, after = (f"`{entry.text}`" if entry else "absent" for entry in (was, now))
    return f"was {before}, and is {after}"


def _meaning(entry: TensorRule | None, renaming: Mapping[str, str]) -> object:
    return (_renamed(entry.rule, renaming), entry.is_each) if entry else None


def _renaming(old: Rules, new: Rules) -> dict[str, str]:
    """Pair the variables that went with those that came. A wrong pair only lists more rules."""
    renaming: dict[str, str] = {}
    for kind in (Kind.DTYPE, Kind.INT, Kind.INTS):
        went = [n for n, its in old.variables.items() if its is kind and n not in new.variables]
        came = [n for n, its in new.variables.items() if its is kind and n not in old.variables]
        renaming.update(zip(went, came, strict=False))
    return renaming


def _renamed(node: Any, renaming: Mapping[str, str]) -> Any:
    """Rename the variables in any part of a rule or an expression."""
    if isinstance(node, Variable):
        return replace(node, name=renaming.get(node.name, node.name))
    if isinstance(node, tuple):
        return tuple(_renamed(item, renaming) for item in node)
    if is_dataclass(node) and not isinstance(node, type):
        parts = {one.name: _renamed(getattr(node, one.name), renaming) for one in fields(node)}
        return replace(node, **parts)
    return node
