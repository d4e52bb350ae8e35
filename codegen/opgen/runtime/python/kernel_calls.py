"""Calls a Python kernel that has an argument list of its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .call import Call
from .description import Step
from .results import allocate
from .values import LISTS, show


class Passing(Call):
    """A checked call serves many threads, so each run has its values in one of these."""

    def __init__(self, checked: Call, values: dict[str, Any]) -> None:
        self.op, self.bound, self.values = checked.op, checked.bound, values

    def __getitem__(self, name: str) -> Any:
        """A kernel may change a list of dims, which later calls must not see."""
        value = super().__getitem__(name)
        return list(value) if name in self.bound and isinstance(value, list) else value

    def passes(self, /, *args: Any, **kwargs: Any) -> None:
        self.args, self.kwargs = args, kwargs


@dataclass(frozen=True)
class KernelCall:
    arguments: Step
    picks: Sequence[int] = ()  # the items of what it returns that are the op's results

    def __call__(self, call: Call, function: Callable[..., Any], values: Sequence[Any]) -> Any:
        """`values` are the op's arguments, then any results that are allocated."""
        scratch = {name: allocate(call, name, values) for name in call.op.scratch}
        passing = Passing(call, dict(zip(call.op.parameters, values, strict=False)) | scratch)
        passing.run([self.arguments])
        returned = function(*passing.args, **passing.kwargs)
        if not self.picks:
            return returned
        if not isinstance(returned, LISTS) or max(self.picks) >= len(returned):
            call.fail(f"the kernel returned {show(returned)}, which has no item {max(self.picks)}")
        return call.op.pack([returned[index] for index in self.picks])
