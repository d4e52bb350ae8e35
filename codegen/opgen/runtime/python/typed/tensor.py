"""The base of every generated tensor type, and what a typed op's wrapper does with one."""

from __future__ import annotations

import copy
from functools import partial
from typing import Any, ClassVar, Self, TypeGuard, TypeVar

import torch
from torch import Tensor

from ..loading.import_hook import after_import
from ..private.compiler import GRAPH_RUNNER, let_graphs_take
from ..private.modes import without_subclass_hooks
from .survival import JOINS, survives

Typed = TypeVar("Typed", bound="TypedTensor")

_OPERATORS = {
    "add": "__add__", "sub": "__sub__", "mul": "__mul__", "div": "__truediv__",
    "matmul": "__matmul__", "neg": "__neg__",
}  # fmt: skip
# These take a second tensor without mixing its values in.
_UNMIXED = ("to", "type_as", "view_as", "reshape_as", "expand_as", "grad", "backward")


class TypedTensor(Tensor):
    """A tensor whose last dims, with its metadata, mean something. Other dims are a batch."""

    trailing_dims: ClassVar[tuple[int | None, ...]] = ()
    fields: ClassVar[tuple[str, ...]] = ()
    required: ClassVar[tuple[str, ...]] = ()  # the fields without a default

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        torch.serialization.add_safe_globals([cls])
        after_import(GRAPH_RUNNER, partial(let_graphs_take, cls))

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass  # `__new__` has done it all

    @property
    def metadata(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in type(self).fields}

    @property
    def batch_shape(self) -> torch.Size:
        return self.shape[: self.dim() - len(type(self).trailing_dims)]

    def plain(self) -> Tensor:
        """The same values and graph, without the type."""
        with without_subclass_hooks():
            return self[...]  # torch.compile can't trace `as_subclass(Tensor)`

    @classmethod
    def __torch_function__(
        cls, func: Any, types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name == "__get__":
            name = "data" if func == _GET_DATA else ""
        first = args[0] if args else kwargs.get("tensors", kwargs.get("input"))
        # torch.compile turns `a @ b` into `a.matmul(b)`, so the two must mean the same.
        if name in _OPERATORS and type(first) is cls and func is not getattr(torch, name):
            method = getattr(cls, _OPERATORS[name])
            if method is not getattr(Tensor, _OPERATORS[name]):
                return method(*args, **kwargs)
        operands = list(first) if name in JOINS else [first]
        if name not in _UNMIXED:
            _check_not_mixed(name, [*operands, *args[1:], *kwargs.values()])
        with without_subclass_hooks():
            result = func(*args, **kwargs)
            source = operands[0]
            if not isinstance(source, TypedTensor) or result is source:
                return result
            if not all(type(operand) is cls for operand in operands):
                return result
            if not survives(name, args, kwargs, source, len(cls.trailing_dims), result):
                return result
            if isinstance(result, tuple):
                return tuple([tag(part, cls, source.metadata) for part in result])
            return tag(result, cls, source.metadata)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        if not self.is_leaf:
            raise RuntimeError(f"deepcopy can't copy a {type(self).__name__} that has a history")
        twin = copy.deepcopy(self.plain().detach(), memo).as_subclass(type(self))
        memo[id(self)] = twin
        vars(twin).update(copy.deepcopy(vars(self), memo))
        twin.requires_grad_(self.requires_grad)
        twin.grad = copy.deepcopy(self.grad, memo)
        return twin

    def __repr__(self) -> str:  # type: ignore[override]
        with without_subclass_hooks():
            text = super().__repr__()  # type: ignore[no-untyped-call]
        fields = "".join(f", {name}={value!r}" for name, value in self.metadata.items())
        return f"{text[:-1]}{fields})"


_GET_DATA = Tensor.data.__get__  # type: ignore[attr-defined]


def is_typed(value: object) -> TypeGuard[TypedTensor]:
    """Each package has its own copy of the base class, so `isinstance` won't do."""
    return isinstance(value, Tensor) and getattr(type(value), "trailing_dims", None) is not None


def _check_not_mixed(name: str, operands: list[object]) -> None:
    seen: dict[str, object] = {}
    for operand in operands:
        if isinstance(operand, TypedTensor):
            _merge(seen, operand, name)


def _merge(metadata: dict[str, object], tensor: TypedTensor, where: str) -> None:
    for name, value in tensor.metadata.items():
        if metadata.setdefault(name, value) != value:
            raise ValueError(f"{where}: can't mix {name}={metadata[name]!r} with {name}={value!r}")


def _check_shape(tensor: Tensor, cls: type[TypedTensor], where: str) -> None:
    dims = cls.trailing_dims
    fits = tensor.dim() >= len(dims)
    for index, size in enumerate(dims):
        fits = fits and (size is None or tensor.shape[index - len(dims)] == size)
    if not fits:
        wanted = ", ".join(["...", *("_" if size is None else str(size) for size in dims)])
        raise ValueError(f"{where} must have the shape [{wanted}], but got {list(tensor.shape)}")


def construct(cls: type[Typed], data: object, metadata: dict[str, object]) -> Typed:
    tensor = data if isinstance(data, Tensor) else torch.as_tensor(data)
    where = f"{cls.__name__}: data"
    _check_shape(tensor, cls, where)
    # Tuples, so that equal sizes compare equal and nothing can change them.
    fixed = {name: tuple(v) if isinstance(v, list | tuple) else v for name, v in metadata.items()}
    typed: Typed = tag(untag(tensor, cls, where, dict(fixed)), cls, fixed)
    return typed


def untag(value: object, cls: type[TypedTensor], where: str, metadata: dict[str, object]) -> Any:
    """An argument as a plain tensor. Its metadata joins that of the arguments before it."""
    if isinstance(value, list | tuple):
        return [untag(item, cls, where, metadata) for item in value]
    if not isinstance(value, Tensor):
        return value
    if is_typed(value):
        if not isinstance(value, cls):
            got = type(value).__name__
            if got == cls.__name__:  # as after `opgen.load` has run again
                got = f"the {got} of another package, {type(value).__module__.partition('.')[0]}"
            raise TypeError(f"{where} must be {cls.__name__} or a plain tensor, but got {got}")
        _merge(metadata, value, where)
        value = value.plain()
    _check_shape(value, cls, where)
    return value


def tag(value: object, cls: type[TypedTensor], metadata: dict[str, object]) -> Any:
    if isinstance(value, list):
        return [tag(item, cls, metadata) for item in value]
    if not isinstance(value, Tensor):
        return value
    typed = value.as_subclass(cls)
    for name in cls.fields:
        if name not in metadata and name in cls.required:
            raise TypeError(
                f"a {cls.__name__} needs `{name}`, and no argument has one: pass it typed"
            )
        setattr(typed, name, metadata[name] if name in metadata else getattr(cls, name))
    return typed
