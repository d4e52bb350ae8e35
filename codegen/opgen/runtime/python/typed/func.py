"""torch.func's transforms, under which a Tensor subclass keeps its class and attributes."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

import torch

from ..private.modes import pytree
from .tags import Tag, tag_of, untagged

__all__ = ["grad", "hessian", "jacfwd", "jacrev", "jvp", "retain_types", "vjp", "vmap"]

Function = Callable[..., Any]
Transform = TypeVar("Transform", bound=Function)
Restore = Callable[[Any, Any, Mapping[str, Any]], Any]


def retain_types(transform: Transform, restore: Restore | None = None) -> Transform:
    """Make a transform show its function the tensor types that it was given.

    The transform takes the function first. It may return a new function, as `grad` does, or run at
    once on its next arguments, as `vjp` does.

    What it returns is plain, unless `restore(result, retag, arguments)` changes it.
    `retag(value)` gives `value` the types of the function's output, or with an index, of that part
    of it. `arguments` are the transform's own, by name.
    """
    signature = inspect.signature(transform)

    @functools.wraps(transform)
    def retaining(*args: object, **kwargs: object) -> Any:
        bound = signature.bind(*args, **kwargs)
        function, *rest = bound.args

        def apply(run: _Run) -> Any:
            return transform(run.function, *_untag(rest), **_untag(bound.kwargs))

        def finish(run: _Run, result: Any) -> Any:
            return restore(result, run.retag, bound.arguments) if restore else result

        at_once = _Run(function, rest, bound.kwargs)
        result = apply(at_once)
        if at_once.has_run or not callable(result):
            return finish(at_once, result)

        # Each call transforms a closure of its own, so threads and nested calls share nothing.
        @functools.wraps(result)
        def transformed(*args: object, **kwargs: object) -> Any:
            run = _Run(function, args, kwargs)
            return finish(run, apply(run)(*_untag(args), **_untag(kwargs)))

        return transformed

    return cast(Transform, retaining)


class _Run:
    """One call of the user's function, with the types that its arguments had outside."""

    def __init__(self, function: Function, args: Any, kwargs: Mapping[str, Any]) -> None:
        self.has_run = False
        self.output_tags: Any = None
        given = _tags(args)
        named = {name: _tags(value) for name, value in kwargs.items()}

        @functools.wraps(function, updated=())
        def inside(*args: object, **kwargs: object) -> Any:
            kwargs = {name: _tag(value, named.get(name, [])) for name, value in kwargs.items()}
            output = function(*_tag(args, given), **kwargs)
            self.has_run, self.output_tags = True, pytree.tree_map(tag_of, output)
            return _untag(output)

        self.function = inside

    def retag(self, value: object, index: int | None = None) -> Any:
        tags = self.output_tags if index is None else self.output_tags[index]
        return pytree.tree_map(Tag.apply, tags, value)


def _tags(tree: object) -> list[Tag]:
    return [tag_of(leaf) for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _tag(tree: object, tags: list[Tag]) -> Any:
    rest = iter(tags)
    return pytree.tree_map_only(torch.Tensor, lambda leaf: next(rest, Tag()).apply(leaf), tree)


def _untag(tree: object) -> Any:
    return pytree.tree_map(untagged, tree)


def _restore_aux(result: Any, retag: Function, arguments: Mapping[str, object]) -> Any:
    return (*result[:-1], retag(result[-1], 1)) if arguments.get("has_aux") else result


def _restore_output(result: Any, retag: Function, arguments: Mapping[str, object]) -> Any:
    output, *rest = _restore_aux(result, retag, arguments)
    return retag(output, 0 if arguments.get("has_aux") else None), *rest


def _restore_batch(result: Any, retag: Function, arguments: Mapping[str, object]) -> Any:
    # Anywhere but in front, the batch could land among the dims that give a type its meaning.
    return result if any(pytree.tree_leaves(arguments.get("out_dims", 0))) else retag(result)


# torch keeps one forward-mode level for the whole process.
_forward_mode = threading.RLock()


def _in_turn(function: Transform) -> Transform:
    @functools.wraps(function)
    def locked(*args: object, **kwargs: object) -> Any:
        with _forward_mode:
            result = function(*args, **kwargs)
        return _in_turn(result) if callable(result) else result

    return cast(Transform, locked)


grad = retain_types(torch.func.grad, _restore_aux)
vjp = retain_types(torch.func.vjp, _restore_output)
jvp = retain_types(_in_turn(torch.func.jvp), _restore_output)
jacrev = retain_types(torch.func.jacrev, _restore_aux)
jacfwd = retain_types(_in_turn(torch.func.jacfwd), _restore_aux)
hessian = retain_types(_in_turn(torch.func.hessian))
vmap = retain_types(torch.func.vmap, _restore_batch)
