"""Stops a reference that draws random numbers while it stands in for a derivative."""

from typing import Any

import torch

from . import private, private_extras
from .call import Call


class RefusingRandomness(private_extras.DispatchMode):
    """The reference runs again for a derivative, and would draw other numbers than the kernel."""

    def __init__(self, call: Call) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.call = call
        self.own_seeds: set[int] = set()

    def __torch_dispatch__(
        self, overload: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded in overload.tags and self._draws(
            private_extras.arguments_by_name(overload, args, kwargs)
        ):
            self.call.fail(
                f"its reference, {self.call.op.reference}, draws random numbers in {overload}, so"
                " its derivative would be that of another draw. Give the op the tag"
                " `nondeterministic_seeded`, and formulas"
            )
        return overload(*args, **kwargs)

    def _draws(self, arguments: dict[str, Any]) -> bool:
        """Attention and the like have the tag even where their dropout is off."""
        is_off = any(arguments.get(name) is False for name in ("train", "training"))
        if is_off or arguments.get("dropout_p") == 0:
            return False
        generator = arguments.get("generator")
        return generator is None or not self._repeats(generator)

    def _repeats(self, generator: torch.Generator) -> bool:
        """Whether the reference has seeded this generator itself, as from an argument."""
        seed = generator.initial_seed()
        with private.without_dispatch_modes():
            fresh = torch.Generator(generator.device).manual_seed(seed)
            if torch.equal(fresh.get_state(), generator.get_state()):
                self.own_seeds.add(seed)
        return seed in self.own_seeds
