"""DTensor: the order of shards, which placements alone don't tell."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch.distributed.tensor import DTensor, Placement
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._redistribute import redistribute_local_tensor
from torch.distributed.tensor.placement_types import _StridedShard

from .lookup import find

StridedShard = _StridedShard
replicates_implicitly: Callable[[], bool] = find("_get_dtensor_allow_implicit_replication")


def strides_mean_order(tensor: DTensor) -> bool:
    """FSDP's strided shards encode an order of the mesh's dims. Those that a view makes don't."""
    return bool(tensor._spec.use_strided_shard_as_shard_order)


def with_strides_meaning_order(tensor: DTensor, mean_order: bool) -> DTensor:
    spec = replace(
        tensor._spec,
        shard_order=None,  # type: ignore[arg-type]
        use_strided_shard_as_shard_order=mean_order,
    )
    return DTensor(tensor._local_tensor, spec, requires_grad=False)


def has_default_order(tensor: DTensor) -> bool:
    """A later dim of the mesh may split the tensor first, and no placement shows that."""
    order = tensor._spec.shard_order
    return order is None or DTensorSpec.is_default_device_order(order)


def redistributed_part(tensor: DTensor, placements: tuple[Placement, ...]) -> torch.Tensor:
    """This rank's part. `redistribute` would do nothing where only the order differs."""
    target = DTensorSpec(tensor.device_mesh, placements, tensor._spec.tensor_meta)
    return redistribute_local_tensor(tensor._local_tensor, tensor._spec, target)
