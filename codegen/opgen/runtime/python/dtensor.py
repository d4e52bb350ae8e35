"""Runs an op on the local parts of DTensors. Here all are replicated; sharding.py does better."""

from functools import partial
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Replicate

from . import private, private_dtensor
from .call import Call
from .description import Op
from .library import Library
from .values import LISTS, by_label, map_tensors, name_of


class Placing(Call):
    """Where the tensors of one call lie. They go by their labels."""

    def __init__(self, op: Op, values: dict[str, Any]) -> None:
        super().__init__(op, values)
        tensors = by_label(values, values)
        self.mesh = next(t.device_mesh for t in tensors.values() if isinstance(t, DTensor))
        self.tensors = {label: self._distributed(label, t) for label, t in tensors.items()}

    def placements(self, label: str) -> tuple[Any, ...]:
        return (Replicate(),) * self.mesh.ndim

    def to_global(self, label: str, local: torch.Tensor) -> Any:
        return DTensor.from_local(local, self.mesh)

    def _distributed(self, label: str, tensor: torch.Tensor) -> Any:
        if isinstance(tensor, DTensor):
            if tensor.device_mesh != self.mesh:
                self.fail(f"{label} is on {tensor.device_mesh}, but another is on {self.mesh}")
            return tensor
        is_host_ok = self.op.parameters[name_of(label)].is_host_ok
        if not (is_host_ok or tensor.numel() == 1 or private.replicates_implicitly()):
            self.fail(f"got mixed torch.Tensor and DTensor: {label} must be a DTensor too")
        is_on_mesh = tensor.device.type == self.mesh.device_type
        return DTensor.from_local(tensor, self.mesh) if is_on_mesh else tensor

    def to_local(self, label: str, _given: torch.Tensor) -> Any:
        if not isinstance(tensor := self.tensors[label], DTensor):
            return tensor
        wanted = self.placements(label)
        is_in_place = tensor.placements == wanted and private_dtensor.has_default_order(tensor)
        if not is_in_place and name_of(label) in self.op.mutated:
            order = "" if private_dtensor.has_default_order(tensor) else " in its shard order"
            why = f"the op can't run on {list(tensor.placements)}{order}"
            cure = "See `shardable` in ops.yaml"
            self.fail(f"{label} is mutated, so it keeps its placements, and {why}. {cure}")
        if self.mesh.get_coordinate() is None:  # this rank has no part, but needs the shapes
            return torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")
        if is_in_place:
            return tensor.to_local()
        return private_dtensor.redistributed_part(tensor, wanted)


def _each(change: Any, label: str, value: Any) -> Any:
    if isinstance(value, LISTS):
        return [_each(change, f"{label}[{index}]", item) for index, item in enumerate(value)]
    return change(label, value) if isinstance(value, torch.Tensor) else value


def register(library: Library, placing: type[Placing] = Placing) -> None:
    @torch.no_grad()
    def rule(op: Op, _class: Any, _overload: Any, _types: Any, args: Any, kwargs: Any) -> Any:
        if own := library.kernels[op.name].get("DTensor"):
            return own(*args, **kwargs)
        call = placing(op, given := op.gather(args, kwargs))
        made = op.unpack(op.call({n: _each(call.to_local, n, v) for n, v in given.items()}))
        if call.mesh.get_coordinate() is None:
            made = map_tensors(partial(torch.empty_like, device=call.mesh.device_type), made)
        results = [_each(call.to_global, r.name, v) for r, v in zip(op.returns, made, strict=True)]
        return op.with_mutated(results, given)

    for op in (op for op in library.ops.values() if not op.is_implicit):
        arguments = op.overload, DTensor, partial(rule, op)
        torch.library.register_torch_dispatch(*arguments, lib=library.registrations)
