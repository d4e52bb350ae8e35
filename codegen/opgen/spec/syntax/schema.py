"""Parses `func:`, which is in torch.library's schema grammar."""

from __future__ import annotations

import keyword
import math
import re
from dataclasses import replace

from opgen.model.dtypes import DTYPES, find_dtype
from opgen.model.schema import (
    WRITTEN,
    Alias,
    BaseType,
    Default,
    ListType,
    Literal,
    OptionalType,
    Schema,
    Symbol,
    Type,
    Value,
)
from opgen.spec import limits
from opgen.spec.diagnostics import Mistake, suggest
from opgen.spec.syntax.document import Text

BASE_TYPES = (
    "Tensor", "int", "SymInt", "float", "bool", "SymBool", "str", "complex", "Scalar",
    "ScalarType", "Device", "Layout", "MemoryFormat", "Generator",
)  # fmt: skip

_OTHER_SPELLINGS = {
    "double": "float", "int64_t": "int", "long": "int", "string": "str", "SymFloat": "float",
    "dtype": "ScalarType", "IntArrayRef": "int[]", "TensorList": "Tensor[]",
    "Optional": "Tensor?", "List": "Tensor[]", "void": "()", "None": "()",
}  # fmt: skip

# torch's schema parser refuses most of these, and torch.fx can't print the rest.
_RESERVED = frozenset((*keyword.kwlist, "Ellipsis", "NoneType"))

_ENUMS = {
    "ScalarType": {number: name for name, (_, number) in DTYPES.items()},
    "Layout": {0: "strided", 1: "sparse_coo"},
    "MemoryFormat": dict(
        enumerate(("contiguous_format", "preserve_format", "channels_last", "channels_last_3d"))
    ),
}
_SYMBOLS_KNOWN_TO_TORCH = ("float", "long", "strided", "contiguous_format")
_ESCAPES = {"n": "\n", "t": "\t", "a": "\a", "b": "\b", "f": "\f", "v": "\v"}
_TOKEN = re.compile(
    r"""(?P<name>[A-Za-z_]\w*)
      | (?P<number>-?0[xX][\da-fA-F]+|-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?j?)
      | (?P<string>"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')
      | (?P<symbol>->|::|\S)""",
    re.VERBOSE | re.ASCII,
)


def registered_name(name: str) -> str:
    """The name that torch knows an op, an argument or a return by."""
    return f"{name}_" if name in _RESERVED else name


def parse_schema(text: Text, namespace: str) -> Schema:
    return _Parser(text).schema(namespace)


def parse_argument(text: Text) -> Value:
    parser = _Parser(text)
    argument = parser.argument(is_keyword_only=False)
    if parser.kind != "end":
        raise parser.expected("one field", 'a field looks like `str format="xyxy"`')
    return argument


def _name_returns(returns: list[Value], arguments: tuple[Value, ...]) -> tuple[Value, ...]:
    """`result`, or `result0` and so on, for a return without a name of its own."""
    argument_names = {argument.name for argument in arguments}
    taken = argument_names | {result.label for result in returns}
    named = []
    for index, result in enumerate(returns):
        name = result.label
        if not name or name in argument_names:
            name = "result" if len(returns) == 1 and "result" not in taken else f"result{index}"
            while name in taken:
                name += "_"
        named.append(replace(result, name=name))
    return tuple(named)


class _Parser:
    def __init__(self, text: Text) -> None:
        self.text = text
        self.tokens = [(m.lastgroup, m[0], m.start()) for m in _TOKEN.finditer(text.value)]
        self.tokens.append(("end", "", len(text.value)))
        self.index = 0

    @property
    def token(self) -> str:
        return self.tokens[self.index][1]

    @property
    def kind(self) -> str | None:
        return self.tokens[self.index][0]

    @property
    def offset(self) -> int:
        return self.tokens[self.index][2]

    def take(self) -> str:
        self.index += 1
        return self.tokens[self.index - 1][1]

    def accept(self, token: str) -> bool:
        if self.token != token:
            return False
        self.take()
        return True

    def mistake(self, message: str, hint: str = "", offset: int | None = None) -> Mistake:
        hint = hint or "a schema looks like `name(Tensor x, float a=1.0) -> Tensor`"
        return Mistake(self.text.at(self.offset if offset is None else offset), message, hint)

    def expected(self, what: str, hint: str = "") -> Mistake:
        found = f"'{self.token}'" if self.token else "the end of the schema"
        return self.mistake(f"expected {what}, found {found}", hint)

    def expect(self, token: str, hint: str = "") -> None:
        if not self.accept(token):
            raise self.expected(f"'{token}'", hint)

    def name(self, what: str, may_be_from: bool = False) -> str:
        """Take a name. `from` is kept as it is in the two places where torch's schemas use it."""
        if self.kind != "name":
            raise self.expected(what)
        if len(self.token) > limits.MAX_NAME_LENGTH:
            raise self.mistake(f"a name is past the limit of {limits.MAX_NAME_LENGTH} characters")
        return self.take() if may_be_from and self.token == "from" else registered_name(self.take())

    def schema(self, namespace: str) -> Schema:
        name = self.name("the op's name")
        if self.accept("::"):
            if namespace and name != registered_name(namespace):
                message = f"the op is in namespace '{name}', but the file's is '{namespace}'"
                raise self.mistake(message, f"remove '{name}::'", 0)
            name = self.name("the op's name")
        overload = ""
        if self.accept("."):
            if self.token == "default" or self.token.startswith("__"):
                raise self.mistake(f"torch reserves the overload name '{self.token}'", "rename it")
            overload = self.name("an overload name", may_be_from=True)
        arguments = self.arguments()
        self.expect("->", "end with the returns: `-> Tensor`, or `-> ()` for none")
        returns = self.returns()
        if self.kind != "end":
            raise self.expected("the end of the schema", "put several returns in parentheses")
        return Schema(name, overload, arguments, _name_returns(returns, arguments))

    def arguments(self) -> tuple[Value, ...]:
        self.expect("(")
        found: list[Value] = []
        keyword_only = False
        while not self.accept(")"):
            if found and not self.accept(","):
                raise self.expected("',' or ')'")
            if not keyword_only and self.accept("*"):
                keyword_only = True
                self.expect(",", "keyword-only arguments follow `*,`")
            if len(found) == limits.MAX_ARGUMENTS:
                raise self.mistake(f"past the limit of {limits.MAX_ARGUMENTS} arguments")
            argument = self.argument(keyword_only)
            may_be_required = keyword_only or isinstance(argument.type, ListType)
            if any(a.default for a in found) and not argument.default and not may_be_required:
                message = f"'{argument.name}' has no default, but follows an argument that has one"
                raise self.mistake(message, "give it one, or put `*,` before it", argument.offset)
            found.append(argument)
        return tuple(found)

    def argument(self, is_keyword_only: bool) -> Value:
        type_ = self.type()
        offset = self.offset
        name = self.name("an argument name", may_be_from=not is_keyword_only)
        default = self.default(type_) if self.accept("=") else None
        value = Value(name, type_, name, default, is_keyword_only, offset=offset)
        if value.holds_tensors and value.is_optional and value.is_list:  # torch can't dispatch it
            return replace(value, type=value.required_type, takes_none=True)
        return value

    def returns(self) -> list[Value]:
        if not self.accept("("):
            return [self.result()]
        found: list[Value] = []
        while not self.accept(")"):
            if found and not self.accept(","):
                raise self.expected("',' or ')'")
            if len(found) == limits.MAX_ARGUMENTS:
                raise self.mistake(f"past the limit of {limits.MAX_ARGUMENTS} returns")
            found.append(self.result())
        return found

    def result(self) -> Value:
        offset = self.offset
        type_ = self.type()
        label = self.name("a name") if self.kind == "name" else ""
        return Value(label, type_, label, offset=offset)

    def type(self) -> Type:
        if self.kind != "name":
            raise self.expected("a type")
        if self.token not in BASE_TYPES:
            other = _OTHER_SPELLINGS.get(self.token)
            hint = f"write it like `{other}`" if other else suggest(self.token, BASE_TYPES)
            raise self.mistake(f"'{self.token}' is not a supported type", hint)
        name = self.take()
        if name != "Tensor":
            self.accept("!")  # torch takes it, and it means nothing
        type_: Type = BaseType(name, self.alias())
        for _ in range(limits.MAX_NESTING):
            if not isinstance(type_, OptionalType) and self.accept("?"):
                type_ = OptionalType(type_)
            elif self.accept("["):
                size = self.list_size()
                self.expect("]")
                type_ = ListType(type_, size, self.alias())
            else:
                return type_
        raise self.mistake(f"a type is nested past the limit of {limits.MAX_NESTING} levels")

    def list_size(self) -> int | None:
        if self.kind != "number":
            return None
        if not self.token.isdigit() or not 0 < float(self.token) <= limits.MAX_LIST_SIZE:
            raise self.expected(f"a list size from 1 to {limits.MAX_LIST_SIZE}")
        return int(self.take())

    def alias(self) -> Alias | None:
        if self.accept("!"):
            return WRITTEN
        if not self.accept("("):
            return None
        before = self.alias_sets()
        is_write = self.accept("!")
        after = " -> " + "|".join(self.alias_sets()) if self.accept("->") else ""
        self.expect(")", "an alias annotation looks like `Tensor(a!)`")
        mark = "!" if is_write else ""
        return Alias(f"({'|'.join(before)}{mark}{after})", frozenset(before), is_write)

    def alias_sets(self) -> list[str]:
        names: list[str] = []
        while not names or self.accept("|"):
            names.append("*" if self.accept("*") else self.name("an alias name"))
        return names

    def default(self, type_: Type) -> Default:
        if isinstance(type_, OptionalType):
            if self.accept("None"):
                return Default("None", None)
            if isinstance(type_.element, ListType):
                raise self.mistake(
                    "torch gives an optional list no default but None", "drop the `?`"
                )
            return self.default(type_.element)
        if self.token == "None":
            raise self.mistake(f"'{type_}' can't be None", f"make it optional: `{type_}?`")
        if isinstance(type_, BaseType):
            return self.single_default(type_.name)
        element = type_.element
        if not isinstance(element, BaseType) or element.name not in (
            "int", "SymInt", "float", "bool", "complex",
        ):  # fmt: skip
            hint = f"write `{type_}? name=None`"
            raise self.mistake(f"torch has no defaults for '{type_}'", hint)
        if type_.size and self.token != "[":
            one = self.single_default(element.name)
            return Default(one.text, (one.value,) * type_.size)
        self.expect("[", "the default of a list looks like `[1, 2]`")
        items: list[Default] = []
        while not self.accept("]"):
            if items:
                self.expect(",")
            items.append(self.single_default(element.name))
        return Default(f"[{', '.join(i.text for i in items)}]", tuple(i.value for i in items))

    def single_default(self, base: str) -> Default:
        if base in _ENUMS:
            return self.enum_default(base)
        value: Literal
        if base in ("str", "Device") and self.kind == "string":
            value = self.string()
            if base == "Device" and not re.fullmatch(r"(cpu|cuda|meta)(:(0|[1-9]\d?))?", value):
                raise self.expected("a device", 'write "cpu" or "cuda"; or use `Device?` and None')
        elif base in ("bool", "Scalar") and self.token in ("True", "False"):
            value = self.token == "True"
        elif base == "int" and self.token == "Mean":
            value = 1
        elif base in ("int", "SymInt", "float", "complex", "Scalar") and self.kind == "number":
            value = self.number(base)
            if type(value) is int:  # torch reads 0xff as 0, and 1.0 as a float
                self.take()
                return Default(str(value), value)
        else:
            raise self.expected(
                f"a default of type {base}",
                "write a finite number, True, False or a quoted string; or use `?` and None",
            )
        return Default(self.take(), value)

    def string(self) -> str:
        if not self.token.isascii() or not self.token.isprintable():
            raise self.mistake("torch garbles a default that is not printable ASCII", "use `str?`")
        if set(re.findall(r"\\(.)", self.token)) - {*_ESCAPES, "\\", "'", '"'}:
            raise self.mistake("an escape that torch doesn't know", r"use \n, \t, \\, \' or \"")
        return re.sub(r"\\(.)", lambda m: _ESCAPES.get(m[1], m[1]), self.token[1:-1])

    def number(self, base: str) -> int | float | complex:
        if self.token.endswith("j"):
            if base not in ("complex", "Scalar"):
                raise self.expected("a real number")
            return complex(self.token)
        if base == "complex":
            raise self.expected("an imaginary number", "torch misreads any other; use `Scalar`")
        is_hex = "x" in self.token.lower()
        is_integer = is_hex or self.token.lstrip("-").isdigit()
        too_large = self.mistake("the default doesn't fit in 64 bits", "use a smaller number")
        if is_integer and len(self.token) > 20:
            raise too_large
        value = int(self.token, 16 if is_hex else 10) if is_integer else float(self.token)
        if base in ("int", "SymInt") and isinstance(value, float):
            if not value.is_integer() or abs(value) > 2**53:
                raise self.expected("an integer", "make the argument a `float`")
            value = int(value)
        if not math.isfinite(value) or (is_integer and not -(2**63) <= value < 2**63):
            raise too_large
        if is_hex and base == "float":
            raise self.expected("a decimal number", "make the argument an `int`")
        return float(value) if base == "float" else value

    def enum_default(self, base: str) -> Default:
        numbers = {name: str(number) for number, name in _ENUMS[base].items()}
        if self.accept("torch"):
            self.expect(".")
        name = {number: name for name, number in numbers.items()}.get(self.token, self.token)
        if base == "ScalarType":
            name = find_dtype(name) or name
        if name not in numbers:
            raise self.expected(f"a {base}", suggest(self.token, numbers))
        token = self.take()
        return Default(token if token in _SYMBOLS_KNOWN_TO_TORCH else numbers[name], Symbol(name))
