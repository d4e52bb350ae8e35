"""Finds what the repository's `custom_op`s say of the pybind11 functions that they call."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from opgen.importing.cpp_search import repository_files

# Whether an argument is written to, by the position or the keyword that it is passed with.
Writes = dict[int | str, bool]


def declared_writes(root: Path, module: str) -> dict[str, Writes]:
    """What `mutates_args` says of each function of a module. No file is run."""
    found: dict[str, Writes] = defaultdict(dict)
    for tree in _trees(root):
        imported = _imported_names(tree)
        for wrapper, mutated in _wrappers(tree):
            for call in (node for node in ast.walk(wrapper) if isinstance(node, ast.Call)):
                first, *rest = ast.unparse(call.func).split(".")
                *owners, function = [*imported.get(first, first).split("."), *rest]
                if owners[-1:] != module.split(".")[-1:]:
                    continue
                for place, is_written in _writes(call, wrapper, mutated):
                    found[function][place] = is_written or found[function].get(place, False)
    return found


def _trees(root: Path) -> Iterator[ast.Module]:
    for path in repository_files(root, (".py",)):
        if b"mutates_args" in (data := path.read_bytes()):
            try:
                yield ast.parse(data)
            except (SyntaxError, ValueError):
                continue  # a template, or for another Python


def _imported_names(tree: ast.Module) -> dict[str, str]:
    names: dict[str, str] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names |= {one.asname: one.name for one in node.names if one.asname}
        elif isinstance(node, ast.ImportFrom):
            names |= {a.asname or a.name: f"{node.module or ''}.{a.name}" for a in node.names}
    return names


def _wrappers(tree: ast.Module) -> Iterator[tuple[ast.FunctionDef, set[str]]]:
    """Libraries often wrap `custom_op` in a helper, so any call with `mutates_args` counts."""
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        keywords = {keyword.arg: keyword.value for keyword in call.keywords}
        listed = keywords.get("mutates_args")
        if not isinstance(listed, ast.List | ast.Tuple | ast.Set):
            continue
        mutated = {str(item.value) for item in listed.elts if isinstance(item, ast.Constant)}
        passed = {one.id for one in (*call.args, *keywords.values()) if isinstance(one, ast.Name)}
        for function in functions:
            if call in function.decorator_list or function.name in passed:
                yield function, mutated


def _writes(
    call: ast.Call, wrapper: ast.FunctionDef, mutated: set[str]
) -> Iterator[tuple[int | str, bool]]:
    passed: dict[int | str, ast.expr] = {one.arg: one.value for one in call.keywords if one.arg}
    for index, argument in enumerate(call.args):
        if isinstance(argument, ast.Starred):
            break  # the later positions are unknown
        passed[index] = argument
    parameters = {node.arg for node in ast.walk(wrapper.args) if isinstance(node, ast.arg)}
    # The wrapper may write to a tensor of its own that has taken a parameter's name.
    names = (node for node in ast.walk(wrapper) if isinstance(node, ast.Name))
    parameters -= {name.id for name in names if isinstance(name.ctx, ast.Store)}
    for place, argument in passed.items():
        if _viewed(argument) in mutated:
            yield place, True
        elif isinstance(argument, ast.Name) and argument.id in parameters:
            yield place, False


def _viewed(node: ast.expr) -> str:
    """The name of the tensor whose memory an expression such as `out[0].view(-1)` may share."""
    match node:
        case ast.Name(id=name):
            return name
        case ast.Attribute(attr=name) if name == "clone" or name.startswith("new_"):
            return ""
        case ast.Attribute(value=inner) | ast.Subscript(value=inner) | ast.Call(func=inner):
            return _viewed(inner)
    return ""
