"""Stops a reference that draws random numbers while it stands in for a derivative."""

import pickle
import random
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from . import private_extras
from .call import Call


def without_randomness(call: Call, run_reference: Callable[[], Any]) -> Any:
    """The reference runs again for a derivative, and would draw other numbers than the kernel."""
    for _ in range(2):  # the first time, another thread may have drawn
        before = _other_states()
        with _WatchingDraws(call):
            returned = run_reference()
        if _other_states() == before:
            return returned
    _refuse(call, "`random` or `numpy.random`")


def _other_states() -> tuple[object, ...]:
    numpy = sys.modules.get("numpy.random")
    return random.getstate(), numpy and pickle.dumps(numpy.get_state(legacy=False))


def _refuse(call: Call, where: object) -> NoReturn:
    call.fail(
        f"its reference, {call.op.reference}, draws random numbers in {where}, so its derivative"
        " would be that of another draw. Tag the op `nondeterministic_seeded`, and write formulas"
    )


class _WatchingDraws(private_extras.DispatchMode):
    def __init__(self, call: Call) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.call = call
        self.first_state = private_extras.state_of(torch.default_generator)
        self.own_seeds: set[int] = set()

    def __torch_dispatch__(
        self, overload: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        is_tagged = torch.Tag.nondeterministic_seeded in overload.tags
        if is_tagged and self._draws(private_extras.arguments_by_name(overload, args, kwargs)):
            _refuse(self.call, overload)
        return overload(*args, **kwargs)

    def _draws(self, arguments: dict[str, Any]) -> bool:
        """Attention and the like have the tag even where their dropout is off."""
        is_off = any(arguments.get(name) is False for name in ("train", "training"))
        is_meta = getattr(arguments.get("self"), "is_meta", False)
        if is_off or is_meta or arguments.get("dropout_p") == 0:
            return False
        return not self._is_seeded_here(arguments.get("generator") or torch.default_generator)

    def _is_seeded_here(self, generator: torch.Generator) -> bool:
        """Whether the reference has seeded the generator itself, as from an argument."""
        seed, state = generator.initial_seed(), private_extras.state_of(generator)
        is_untouched = generator is torch.default_generator and state == self.first_state
        fresh = torch.Generator(generator.device).manual_seed(seed)
        if not is_untouched and state == private_extras.state_of(fresh):
            self.own_seeds.add(seed)
        return seed in self.own_seeds
