"""Parses rules, conditions and formulas with Python's parser. Nothing is ever evaluated."""

from __future__ import annotations

import ast
import keyword
import re
import warnings
from dataclasses import dataclass

from opgen.spec import limits
from opgen.spec.diagnostics import Mistake
from opgen.spec.syntax.document import Text

_STRING = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_TOKEN = re.compile(_STRING + r"""|\.\.\.|\d[\w.]*|\w+|\S""")
_LITERALS = ("None", "True", "False")


@dataclass(frozen=True)
class Expression:
    text: Text
    tree: ast.expr
    encoded: bytes  # what the tree's offsets count in

    def __str__(self) -> str:
        return " ".join(self.text.value.split())

    def source(self, node: ast.expr) -> str:
        return self.encoded[node.col_offset : node.end_col_offset].decode()

    def name(self, node: ast.Name | ast.Attribute | ast.keyword) -> str:
        """An identifier as it was typed, which may be a Python keyword."""
        if isinstance(node, ast.keyword):
            return self.encoded[node.col_offset :][: len(node.arg or "")].decode(errors="replace")
        return self.source(node).rpartition(".")[2].strip()

    def mistake(self, node: ast.expr | ast.keyword, message: str, hint: str = "") -> Mistake:
        offset = len(self.encoded[: node.col_offset].decode()) - 1
        return Mistake(self.text.at(offset), message, hint)


def parse_call(text: Text, head: int) -> Expression:
    """A call whose first `head` characters name the function, and which may hold C++ names."""

    def hide(token: re.Match[str]) -> str:
        return "__" if token[0] == "::" else token[0]

    arguments = re.sub(f"{_STRING}|::", hide, text.value[head:])
    return parse_expression(text, "f".ljust(head) + arguments)


def parse_expression(text: Text, as_python: str = "") -> Expression:
    """`as_python` is parsed in the text's place, and has each part at the same offset."""
    if len(text.value) > limits.MAX_EXPRESSION_LENGTH:
        message = f"an expression is past the limit of {limits.MAX_EXPRESSION_LENGTH:,} characters"
        raise Mistake(text.position, message, "move it into a composite op")
    # One line, in parentheses, so that an offset is all that a node needs.
    line = _on_one_line(text.value)
    parsed = _on_one_line(as_python) if as_python else line
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(_disguise_keywords(parsed, text), mode="eval").body
    except SyntaxError as error:
        position = text.at(max((error.offset or 2) - 2, 0))
        problem = error.msg.partition(". Perhaps")[0]
        raise Mistake(position, problem, "this is Python's expression syntax") from None
    except (ValueError, RecursionError, MemoryError):
        raise Mistake(text.position, "this is not an expression", "simplify it") from None
    if _depth(tree) > limits.MAX_EXPRESSION_DEPTH:
        message = f"an expression is nested past the limit of {limits.MAX_EXPRESSION_DEPTH} levels"
        raise Mistake(text.position, message, "move it into a composite op")
    return Expression(text, tree, line.encode())


def _on_one_line(text: str) -> str:
    return "(" + re.sub(r"\s", " ", text) + ")"


def _disguise_keywords(line: str, text: Text) -> str:
    """Turn a keyword that stands where a name belongs (`in`, `lambda`) into a name of its size."""
    characters = list(line)
    wants_operand = True
    open_brackets: list[int] = []
    for match in list(_TOKEN.finditer(line))[1:-1]:
        token, offset = match[0], match.start() - 1
        if token in ("(", "["):
            open_brackets.append(offset)
        elif token in (")", "]"):
            if not open_brackets:
                raise Mistake(text.at(offset), f"'{token}' closes nothing", "remove it")
            open_brackets.pop()
        if token == "#":
            raise Mistake(text.at(offset), "a comment inside an expression", "move it out")
        if keyword.iskeyword(token) and token not in _LITERALS:
            if wants_operand and token != "not" and not line[: match.start()].endswith("not "):
                characters[match.start()] = "_"
                wants_operand = False
            else:
                wants_operand = True
        else:
            wants_operand = not (token[0].isalnum() or token[0] in "_)]'\"" or token == "...")
    if open_brackets:
        bracket = line[open_brackets[-1] + 1]
        raise Mistake(text.at(open_brackets[-1]), f"'{bracket}' is never closed", "close it")
    return "".join(characters)


def _depth(tree: ast.AST) -> int:
    """The depth that a tree will have once `a or b or c` and `min(a, b, c)` are nested pairs."""
    deepest, waiting = 0, [(tree, 1)]
    while waiting:
        node, depth = waiting.pop()
        deepest = max(deepest, depth)
        match node:
            case ast.BoolOp(values=operands) | ast.Compare(comparators=operands):
                depth += len(operands) - 1
            case ast.Call(func=ast.Name(id="min" | "max"), args=operands):
                depth += len(operands)
        waiting += [(child, depth + 1) for child in ast.iter_child_nodes(node)]
    return deepest
