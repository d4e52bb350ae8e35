"""What the rules say about each tensor's dtype."""

from __future__ import annotations

from opgen.model import expr as e
from opgen.model import rules as r
from opgen.model.dtypes import is_differentiable
from opgen.model.expr import Expr, Kind
from opgen.model.project import Rules


def dtype_sources(name: str, rules: Rules, seen: frozenset[str] = frozenset()) -> set[Expr]:
    """The constants, variables and arguments that can decide a tensor's dtype."""
    entry = rules.get(name)
    if entry is None or name in seen:
        return {e.Property(Kind.DTYPE, e.ValueRef(Kind.TENSOR, name), "dtype")}

    def resolve(dtype: Expr) -> set[Expr]:
        match dtype:
            case e.Choice():
                return resolve(dtype.then) | resolve(dtype.otherwise)
            case e.Property(tensor=e.ValueRef(name=other)):
                return dtype_sources(other, rules, seen | {name})
        return {dtype}

    found: set[Expr] = set()
    for leaf in r.leaves(entry.rule):
        if isinstance(leaf, r.Like):
            found |= resolve(
                leaf.dtype or e.Property(Kind.DTYPE, e.ValueRef(Kind.TENSOR, leaf.name), "dtype")
            )
        elif isinstance(leaf, r.Form):
            found |= resolve(leaf.dtype)
    return found


def possible_dtypes(name: str, rules: Rules) -> set[str] | None:
    """The dtypes that a tensor may have, or None if it may have any."""
    found: set[str] = set()
    for source in dtype_sources(name, rules):
        if isinstance(source, e.Constant):
            found.add(str(source.value))
        elif isinstance(source, e.Variable) and source.name in rules.dtypes:
            found.update(rules.dtypes[source.name])
        else:
            return None
    return found


def can_be_floating(name: str, rules: Rules) -> bool:
    dtypes = possible_dtypes(name, rules)
    return dtypes is None or any(map(is_differentiable, dtypes))
