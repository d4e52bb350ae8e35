"""The Autocast kernel of every op that has a policy."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from . import private
from .description import Op
from .values import map_tensors, tensors_in


@dataclass(frozen=True)
class Policy:
    castable: Sequence[torch.dtype]
    casts: Mapping[str, str] = field(default_factory=dict)
    restored: Sequence[str] = ()  # the results that get back the dtype of `output`
    output: str = ""
    unless_given: Sequence[str] = ()  # the arguments that choose their dtype instead

    def dtypes(self, *values: Any) -> set[torch.dtype]:
        return {t.dtype for value in values for t in tensors_in(value) if t.dtype in self.castable}

    def cast(self, value: Any, dtype: torch.dtype) -> Any:
        return map_tensors(lambda t: t.to(dtype) if t.dtype in self.castable else t, value)


def other_autocast_keys() -> list[tuple[str, str]]:
    """Those of devices other than the CPU and CUDA, each with its device."""
    devices = [device for device in private.autocast_devices() if device not in ("cpu", "cuda")]
    return [(private.autocast_key(device), device) for device in devices]


def autocast_kernel(op: Op, policy: Policy, device: str) -> Callable[..., Any]:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        values = op.gather(args, kwargs)
        is_chosen = any(values[name] is not None for name in policy.unless_given)
        arrived = policy.dtypes(None if is_chosen else values.get(policy.output))
        promoted = policy.dtypes(
            *(values[n] for n, how in policy.casts.items() if how == "promote")
        )
        dtypes = {
            "fp32": torch.float32,
            "lower_precision": torch.get_autocast_dtype(device),
            "promote": promoted.pop() if len(promoted) == 1 else torch.float32,
        }
        with private.without_keys(private.autocast_key(device)):
            for name, how in policy.casts.items():
                values[name] = policy.cast(values[name], dtypes[how])
            results = op.unpack(op.call(values))
            for index, result in enumerate(op.returns):
                if arrived and result.name in policy.restored:
                    results[index] = policy.cast(results[index], *arrived)
        return op.pack(results)

    return kernel
