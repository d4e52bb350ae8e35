"""Adds ops and headers to an ops.yaml's text. Its comments and layout stay as they are."""

from __future__ import annotations

import yaml

from opgen.build.manifest import BuildError
from opgen.importing.entry import quoted


def with_ops(text: str, entries: list[list[str]]) -> str:
    if not entries:
        return text
    lines = [line for entry in entries for line in ("", *entry)]
    text = _with_key(text, [], "ops")
    key, value = _find(text, ["ops"])
    if isinstance(value, yaml.SequenceNode) and value.value:
        return _after(text, value, lines, _column(text, value, "ops"))
    return _in_place_of(text, key, value, lines[1:])


def with_headers(text: str, name: str, headers: list[str]) -> str:
    """`name` is a key of `build`."""
    if not headers:
        return text
    more = ", ".join(quoted(header, in_list=True) for header in headers)
    text = _with_key(text, [], "build")
    build = _find(text, ["build"])[1]
    if getattr(build, "flow_style", False) and build.value and name not in _pairs(build):
        start = build.value[0][0].start_mark.index
        return f"{text[:start]}{name}: [{more}], {text[start:]}"
    text = _with_key(text, ["build"], name)
    key, value = _find(text, ["build", name])
    lines = [f"- {quoted(header)}" for header in headers]
    if _is_empty(value):
        return _in_place_of(text, key, value, lines)
    if isinstance(value, yaml.SequenceNode) and not value.flow_style:
        return _after(text, value, lines, _column(text, value, name))
    if isinstance(value, yaml.ScalarNode):
        listed = f"[{quoted(value.value, in_list=True)}, {more}]"
        return text[: value.start_mark.index] + listed + text[value.end_mark.index :]
    end = value.value[-1].end_mark.index
    return f"{text[:end]}, {more}{text[end:]}"


def _pairs(node: yaml.Node) -> dict[str, tuple[yaml.Node, yaml.Node]]:
    is_mapping = isinstance(node, yaml.MappingNode)
    return {key.value: (key, value) for key, value in node.value} if is_mapping else {}


def _find(text: str, path: list[str]) -> tuple[yaml.Node, yaml.Node]:
    key = value = yaml.compose(text, yaml.SafeLoader)
    assert key is not None and value is not None
    for name in path:
        key, value = _pairs(value)[name]
    return key, value


def _is_empty(node: yaml.Node) -> bool:
    return not node.value or node.tag.endswith(":null")


def _with_key(text: str, path: list[str], name: str) -> str:
    key, mapping = _find(text, path)
    pairs = _pairs(mapping)
    if name in pairs:
        return text
    if _is_empty(mapping):
        return _in_place_of(text, key, mapping, [f"{name}:"])
    column = _column(text, mapping, path[-1] if path else "namespace")
    if "ops" in pairs:  # which stays last, since it is long
        before = list(pairs.values())[: list(pairs).index("ops")]
        if before:
            return _after(text, before[-1][1], [f"{name}:"], column)
    return _after(text, mapping, [f"{name}:"], column)


def _column(text: str, node: yaml.Node, name: str) -> int:
    """Where a block's items start."""
    if getattr(node, "flow_style", False):
        raise BuildError(f"can't add beside `{name}`, which is in brackets. Write it as a block.")
    if isinstance(node, yaml.MappingNode):
        return int(node.value[0][0].start_mark.column)
    dash = text.rindex("-", 0, node.value[0].start_mark.index)
    return dash - text.rfind("\n", 0, dash) - 1


def _in_place_of(text: str, key: yaml.Node, empty: yaml.Node, lines: list[str]) -> str:
    start = empty.start_mark.index
    text = text[:start].rstrip(" ") + text[empty.end_mark.index :]
    return _insert(text, key.end_mark.index, lines, key.start_mark.column + 2)


def _after(text: str, node: yaml.Node, lines: list[str], column: int) -> str:
    # A block ends where the next key starts, which is past any comment above that key.
    end = node.end_mark.index
    if not isinstance(node, yaml.ScalarNode) and not getattr(node, "flow_style", False):
        end = len(text) if end == len(text) else text.rfind("\n", 0, end) + 1
    kept = text[:end].split("\n")
    while not kept[-1].strip() or kept[-1][: column + 1].strip().startswith("#"):
        kept.pop()
    return _insert(text, len("\n".join(kept)), lines, column)


def _insert(text: str, offset: int, lines: list[str], column: int) -> str:
    """Insert lines below the line that holds `offset`."""
    rest, _, below = text[offset:].partition("\n")
    added = "".join(f"{' ' * column}{line}\n" if line else "\n" for line in lines)
    return f"{text[:offset]}{rest}\n{added}{below}"
