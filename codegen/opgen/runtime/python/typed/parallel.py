"""Data parallelism that keeps Tensor subclasses, and splits dataclasses and pytree containers."""

from __future__ import annotations

import copy
import dataclasses
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn
from torch.nn import parallel as torch_parallel

from ..private.modes import pytree
from .tags import is_tagged, tag_of, untagged
from .tensor import is_typed

__all__ = ["DataParallel", "auto_model", "gather", "scatter"]

Device = int | torch.device
Module = TypeVar("Module", bound=nn.Module)


def scatter(inputs: Any, target_gpus: Sequence[Device], dim: int = 0) -> list[object]:
    """Split every tensor in `inputs` along `dim`, and give each device a part of each."""
    leaves, rebuild = _flatten(inputs)
    columns = [_split(leaf, target_gpus, dim) for leaf in leaves]
    count = min(map(len, columns), default=len(target_gpus))
    return [rebuild(column[index] for column in columns) for index in range(count)]


def gather(outputs: Sequence[Any], target_device: Device | str, dim: int = 0) -> Any:
    """Join the parts that `scatter` makes, or that the replicas of a module return."""
    flattened = [_flatten(output) for output in outputs]
    if len({len(leaves) for leaves, _ in flattened}) != 1:
        raise ValueError("gather needs one or more outputs of the same structure")
    rebuild = flattened[0][1]
    columns = zip(*(leaves for leaves, _ in flattened), strict=True)
    return rebuild(_join(column, target_device, dim) for column in columns)


def _split(leaf: Any, devices: Sequence[Device], dim: int) -> Sequence[Any]:
    if not isinstance(leaf, Tensor):
        return [leaf] * len(devices)
    _check_is_batch_dim(leaf, dim)
    plain = untagged(leaf)
    if all(device in (-1, torch.device("cpu")) for device in devices):
        parts = plain.cpu().chunk(len(devices), dim)  # torch's scatter has no backward for these
    else:
        parts = torch_parallel.scatter(plain, devices, dim)
    return list(map(tag_of(leaf).apply, parts))


def _join(parts: Sequence[Any], device: Device | str, dim: int) -> Any:
    first = parts[0]
    if not isinstance(first, Tensor):
        if any(part is not first and part != first for part in parts):
            raise TypeError(f"gather can't join {type(first).__name__} values that differ")
        return first
    _check_is_batch_dim(first, dim)
    tag = tag_of(first)
    if not all(tag.matches(tag_of(part)) for part in parts):
        raise ValueError(f"the parts of a {type(first).__name__} differ in class or attributes")
    plain = list(map(untagged, parts))
    if not any(part.is_cpu for part in plain):
        return tag.apply(torch_parallel.gather(plain, device, dim))  # type: ignore[arg-type]
    target = "cpu" if device == -1 else device
    return tag.apply(torch.cat([torch.atleast_1d(part).to(target) for part in plain], dim))


def _check_is_batch_dim(tensor: Tensor, dim: int) -> None:
    if not is_typed(tensor) or not tensor.trailing_dims:
        return
    if not 0 <= (dim if dim >= 0 else dim + tensor.dim()) < len(tensor.batch_shape):
        name, shape = type(tensor).__name__, list(tensor.shape)
        raise ValueError(f"dim {dim} is not a batch dim of a {name} of shape {shape}")


def _flatten(tree: object) -> tuple[list[object], Callable[[Iterator[Any]], Any]]:
    """The leaves, and a function that builds the same structure round others."""
    opened = _open(tree)
    if opened is None:
        return [tree], next
    children, close = opened
    flattened = [_flatten(child) for child in children]
    leaves = [leaf for found, _ in flattened for leaf in found]
    return leaves, lambda others: close([rebuild(others) for _, rebuild in flattened])


def _open(tree: object) -> tuple[list[object], Callable[[list[object]], Any]] | None:
    children, spec = pytree.tree_flatten(tree, is_leaf=lambda node: node is not tree)
    if not spec.is_leaf():
        return children, spec.unflatten
    if isinstance(tree, dict):
        return list(tree.values()), lambda values: type(tree)(zip(tree, values, strict=True))
    if not dataclasses.is_dataclass(tree) or isinstance(tree, type):
        return None
    names = [field.name for field in dataclasses.fields(tree)]

    def close(values: list[object]) -> Any:
        result = copy.copy(tree)
        for name, value in zip(names, values, strict=True):
            object.__setattr__(result, name, value)  # it may be frozen
        return result

    return [getattr(tree, name) for name in names], close


class DataParallel(nn.DataParallel[Module]):
    """`nn.DataParallel`, with subclasses kept in inputs, outputs, parameters and buffers."""

    def scatter(self, inputs: Any, kwargs: object, device_ids: Sequence[Device]) -> Any:
        parts = scatter((inputs, kwargs or {}), device_ids, self.dim)
        return tuple(zip(*parts, strict=True))

    def gather(self, outputs: Any, output_device: Device) -> Any:
        return gather(outputs, output_device, self.dim)

    def replicate(self, module: Module, device_ids: Sequence[Device]) -> list[Module]:
        replicas = super().replicate(module, device_ids)
        for replica in replicas:
            for original, twin in zip(module.modules(), replica.modules(), strict=True):
                parameters = original.named_parameters(recurse=False, remove_duplicate=False)
                buffers = original.named_buffers(recurse=False, remove_duplicate=False)
                for name, tensor in (*parameters, *buffers):
                    if is_tagged(tensor):
                        setattr(twin, name, tag_of(tensor).apply(untagged(getattr(twin, name))))
        return replicas


def auto_model(model: nn.Module, sync_bn: bool = False, **kwargs: Any) -> nn.Module:
    """Move a model to this process's device, and distribute it if there are other processes.

    `sync_bn` and `kwargs`, which go to `DistributedDataParallel`, matter only then.
    """
    is_running = distributed.is_available() and distributed.is_initialized()
    device = torch.device("cpu")
    if torch.cuda.is_available():
        rank = os.environ.get("LOCAL_RANK") if is_running else None
        index = int(rank) % torch.cuda.device_count() if rank else torch.cuda.current_device()
        device = torch.device("cuda", index)
        torch.cuda.set_device(device)  # or every process's collectives would use the first GPU
    model = model.to(device)
    if not is_running or distributed.get_world_size() == 1:
        return model
    if sync_bn:
        model = nn.SyncBatchNorm.convert_sync_batchnorm(model)
    if device.type == "cuda":
        kwargs.setdefault("device_ids", [device.index])
    return torch_parallel.DistributedDataParallel(model, **kwargs)
