"""Compares the typed tensors of two versions of a project."""

from __future__ import annotations

from collections.abc import Iterator

from opgen.compatibility.change import Change, breaking, to_judge
from opgen.compatibility.rules import paired_values
from opgen.compatibility.signatures import parameter_changes
from opgen.model.project import Op, Project, TensorType


def class_changes(old: Project, new: Project) -> Iterator[Change]:
    for name, was in old.types.items():
        if name not in new.types:
            yield breaking("the type was removed or renamed").of(name)
            continue
        now = new.types[name]
        changes = list(parameter_changes(was.metadata, now.metadata, "field"))
        if not _takes_the_shapes(was, now):
            changes.append(breaking(f"`dims` was {_dims(was)}, and is {_dims(now)}"))
        methods = _methods(new, name)
        for method, op in _methods(old, name).items():
            if method not in methods:
                changes.append(breaking(f"the method '{method}' was removed or renamed"))
            elif methods[method] != op:
                changes.append(to_judge(f"the method '{method}' now calls {methods[method]}"))
        yield from (change.of(name) for change in changes)


def typing_changes(old: Op, new: Op) -> Iterator[Change]:
    for name, new_name in paired_values(old, new).items():
        was, now = old.typing.types.get(name), new.typing.types.get(new_name)
        if was == now:
            continue
        text = f"'{name}' was {was or 'a plain tensor'}, and is {now or 'a plain tensor'}"
        is_return = old.schema.values[name] in old.schema.returns
        yield breaking(text) if was and (now or is_return) else to_judge(text)


def _takes_the_shapes(was: TensorType, now: TensorType) -> bool:
    """Another number of dims would also move the line between batch dims and the rest."""
    if len(was.dims) != len(now.dims):
        return False
    return all(new in (old, None) for old, new in zip(was.dims, now.dims, strict=True))


def _dims(type_: TensorType) -> str:
    return f"[{', '.join('_' if dim is None else str(dim) for dim in type_.dims)}]"


def _methods(project: Project, type_name: str) -> dict[str, str]:
    """The op behind each method of a type."""
    return {
        method: op.schema.full_name
        for op in project.ops
        for method in op.typing.methods
        if op.typing.types[op.schema.arguments[0].name] == type_name
    }
