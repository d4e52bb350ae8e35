"""Stops a reference that draws random numbers while it stands in for a derivative."""

import pickle
import random
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import NoReturn, TypeVar

import torch

from ..errors import failure
from ..op import Op
from ..private.dispatch import Overload
from ..private.modes import DispatchMode, state_of
from ..private.schemas import arguments_by_name

T = TypeVar("T")


def without_randomness(op: Op, run_reference: Callable[[], T]) -> T:
    """The reference runs again for a derivative, and would draw other numbers than the kernel."""
    for _ in range(2):  # the first time, another thread may have drawn
        before = _other_states()
        with _WatchingDraws(op):
            returned = run_reference()
        if _other_states() == before:
            return returned
    _refuse(op, "`random` or `numpy.random`")


def _other_states() -> tuple[object, ...]:
    numpy = sys.modules.get("numpy.random")
    return random.getstate(), pickle.dumps(numpy.get_state(legacy=False)) if numpy else None


def _refuse(op: Op, where: object) -> NoReturn:
    raise failure(
        op,
        f"its reference, {op.reference}, draws random numbers in {where}, so its derivative"
        " would be that of another draw. Tag the op `nondeterministic_seeded`, and write formulas",
    )


class _WatchingDraws(DispatchMode):
    def __init__(self, op: Op) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.op = op
        self.first_state = state_of(torch.default_generator)
        self.own_seeds: set[int] = set()

    def __torch_dispatch__(
        self,
        overload: Overload,
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        kwargs = kwargs or {}
        is_tagged = torch.Tag.nondeterministic_seeded in overload.tags
        if is_tagged and self._draws(arguments_by_name(overload, args, kwargs)):
            _refuse(self.op, overload)
        return overload(*args, **kwargs)

    def _draws(self, arguments: Mapping[str, object]) -> bool:
        """Attention and the like have the tag even where their dropout is off."""
        is_off = any(arguments.get(name) is False for name in ("train", "training"))
        is_meta = getattr(arguments.get("self"), "is_meta", False)
        if is_off or is_meta or arguments.get("dropout_p") == 0:
            return False
        given = arguments.get("generator")
        generator = given if isinstance(given, torch.Generator) else torch.default_generator
        return not self._is_seeded_here(generator)

    def _is_seeded_here(self, generator: torch.Generator) -> bool:
        """Whether the reference has seeded the generator itself, as from an argument."""
        seed, state = generator.initial_seed(), state_of(generator)
        is_untouched = generator is torch.default_generator and state == self.first_state
        fresh = torch.Generator(generator.device).manual_seed(seed)
        if not is_untouched and state == state_of(fresh):
            self.own_seeds.add(seed)
        return seed in self.own_seeds
