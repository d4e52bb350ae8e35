"""Runs an op on the local parts of DTensors. Here all are replicated; sharding.py does better."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import torch
from torch.distributed.tensor import DTensor, Placement, Replicate

from ..errors import failure
from ..loading.library import Library
from ..op import Op, Values
from ..private.dtensor import has_default_order, redistributed_part, replicates_implicitly
from ..values import by_label, map_labelled, map_tensors, name_of


class Placing:
    """Where the tensors of one call lie. They go by their labels."""

    def __init__(self, op: Op, values: Values) -> None:
        self.op = op
        tensors = by_label(values, values)
        self.mesh = next(t.device_mesh for t in tensors.values() if isinstance(t, DTensor))
        given = {label: self._distributed(label, tensor) for label, tensor in tensors.items()}
        self.tensors = {label: t for label, t in given.items() if isinstance(t, DTensor)}

    def placements(self, label: str) -> tuple[Placement, ...]:
        return (Replicate(),) * self.mesh.ndim

    def to_global(self, label: str, local: torch.Tensor) -> torch.Tensor:
        return DTensor.from_local(local, self.mesh)

    def _distributed(self, label: str, tensor: torch.Tensor) -> torch.Tensor:
        if isinstance(tensor, DTensor):
            if tensor.device_mesh != self.mesh:
                raise failure(
                    self.op, f"{label} is on {tensor.device_mesh}, but another is on {self.mesh}"
                )
            return tensor
        is_host_ok = self.op.parameters[name_of(label)].is_host_ok
        if not (is_host_ok or tensor.numel() == 1 or replicates_implicitly()):
            raise failure(
                self.op, f"got mixed torch.Tensor and DTensor: {label} must be a DTensor too"
            )
        is_on_mesh = tensor.device.type == self.mesh.device_type
        return DTensor.from_local(tensor, self.mesh) if is_on_mesh else tensor

    def to_local(self, label: str, given: torch.Tensor) -> torch.Tensor:
        if (tensor := self.tensors.get(label)) is None:  # it stays on the host
            return given
        wanted = self.placements(label)
        is_in_place = tensor.placements == wanted and has_default_order(tensor)
        if not is_in_place and name_of(label) in self.op.mutated:
            order = "" if has_default_order(tensor) else " in its shard order"
            why = f"the op can't run on {list(tensor.placements)}{order}"
            cure = "See `shardable` in ops.yaml"
            raise failure(
                self.op, f"{label} is mutated, so it keeps its placements, and {why}. {cure}"
            )
        if self.mesh.get_coordinate() is None:  # this rank has no part, but needs the shapes
            return torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")
        if is_in_place:
            return tensor.to_local()
        return redistributed_part(tensor, wanted)


def register(library: Library, placing: Callable[[Op, Values], Placing] = Placing) -> None:
    @torch.no_grad()
    def rule(
        op: Op,
        _class: type,
        _overload: object,
        _types: object,
        args: Sequence[object],
        kwargs: Mapping[str, object],
    ) -> object:
        if op in library.dtensor_kernels:
            return library.dtensor_kernels[op](*args, **kwargs)
        call = placing(op, given := op.gather(args, kwargs))
        local = {name: map_labelled(call.to_local, name, value) for name, value in given.items()}
        made = op.unpack(op.call(local))
        if call.mesh.get_coordinate() is None:
            made = map_tensors(partial(torch.empty_like, device=call.mesh.device_type), made)
        pairs = zip(op.returns, made, strict=True)
        results = [map_labelled(call.to_global, result.name, value) for result, value in pairs]
        return op.with_mutated(results, given)

    for op in (op for op in library.ops.values() if not op.is_implicit):
        arguments = op.overload, DTensor, partial(rule, op)
        torch.library.register_torch_dispatch(*arguments, lib=library.registrations)
