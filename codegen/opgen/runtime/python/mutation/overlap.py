"""Refuses arguments whose shared memory would make a write go wrong. overlap.cpp does the same."""

import math
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, wraps
from itertools import pairwise

import torch
from torch import Tensor

from ..calls.layouts import is_arranged
from ..op import Kernel, Op, Parameter
from ..private.compiler import example_of, is_traced_type
from ..private.memory import address_of, has_storage, storage_of
from ..shapes import CONTIGUOUS
from ..sizes import is_known
from ..values import PLAIN_TENSORS, by_label, name_of

_COSTLY_COPY = 1 << 20  # bytes


@dataclass(frozen=True)
class _Region:
    """The bytes of one tensor."""

    label: str
    storage: int  # 0 for real memory, in which `begin` is an address
    begin: int
    end: int
    itemsize: int
    shape: Sequence[int]
    strides: Sequence[int]

    @property
    def is_dense(self) -> bool:
        count = 1
        for stride, size in sorted(zip(self.strides, self.shape, strict=True)):
            if size > 1 and stride != count:
                return False
            count *= size
        return True


def without_overlap(op: Op, kernel: Kernel) -> Kernel:
    @wraps(kernel)
    def checked(*args: object, **kwargs: object) -> object:
        values = op.gather(args, kwargs)
        written = by_label(values, op.mutated)
        copied = [n for n, t in written.items() if _is_copied(op.parameters[name_of(n)], t)]
        if not op.is_implicit:  # the ops inside a composite make this check themselves
            check_overlap(op, values)
            _warn_of_costly_copies(op, {label: written[label] for label in copied})
        check_copies_are_apart(op, written, copied)
        return kernel(*args, **kwargs)

    return checked


def check_overlap(op: Op, values: Mapping[str, object]) -> None:
    """As torch does, refuse arguments on which the result would depend on a loop's order."""
    tensors = _unwrapped(by_label(values, values))
    for label, tensor in tensors.items():
        if name_of(label) in op.mutated and _is_expanded(tensor):
            raise RuntimeError(
                f"{op.name}: unsupported operation: more than one element of the written-to tensor"
                f" refers to a single memory location. Clone {label} first"
            )
    if _are_contiguous_and_apart(tensors.values()):
        return
    # torch too lets a tensor with gaps pass.
    for first, second in _neighbours([one for one in _regions(tensors) if one.is_dense]):
        is_written = name_of(first.label) in op.mutated or name_of(second.label) in op.mutated
        is_same = first.begin == second.begin and first.end == second.end
        if is_written and not (is_same and first.strides == second.strides):
            raise RuntimeError(
                f"{op.name}: unsupported operation: some elements of the input tensor and the"
                " written-to tensor refer to a single memory location."
                f" Clone {first.label} or {second.label} first"
            )


def _are_contiguous_and_apart(tensors: Iterable[Tensor]) -> bool:
    """The usual case, which takes little time to tell."""
    extents = []
    for tensor in tensors:
        if type(tensor) not in PLAIN_TENSORS or tensor.is_meta or not tensor.is_contiguous():
            return False
        extents.append((begin := address_of(tensor), begin + tensor.nbytes))
    return all(first[1] <= second[0] for first, second in pairwise(sorted(extents)))


def check_copies_are_apart(op: Op, written: Mapping[str, Tensor], copied: Collection[str]) -> None:
    """A tensor that is copied back would undo what was written to it through another argument."""
    if not copied:
        return
    for first, second in _neighbours([*_regions(_unwrapped(written))]):
        if (first.label in copied or second.label in copied) and _share_a_byte(first, second):
            both = " and ".join(name for name in written if name in (first.label, second.label))
            raise RuntimeError(
                f"{op.name}: {both} share memory, and the kernel needs a copy of one, so a write"
                " would be lost. Pass them in separate calls"
            )


def _unwrapped(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The tensors that have a place in memory, real or traced, without torch.func's wrappers."""
    plain = {label: torch.func.debug_unwrap(tensor) for label, tensor in tensors.items()}
    return {
        label: tensor
        for label, tensor in plain.items()
        if type(tensor) in PLAIN_TENSORS or is_traced_type(type(tensor))
        if tensor.layout == torch.strided and has_storage(tensor)
        if not is_known(tensor.numel() == 0)
    }


def _is_expanded(tensor: Tensor) -> bool:
    dims = zip(tensor.stride(), tensor.shape, strict=True)
    return any(is_known(stride == 0) and is_known(size > 1) for stride, size in dims)


def _regions(tensors: Mapping[str, Tensor]) -> Iterator[_Region]:
    """A traced tensor counts at the sizes of this call, so that none of them is fixed."""
    for label, tensor in tensors.items():
        examples = map(example_of, (tensor.storage_offset(), *tensor.shape, *tensor.stride()))
        known = [number for number in examples if number is not None]
        if len(known) < 1 + 2 * tensor.dim():
            continue
        offset, shape, strides = known[0], known[1 : 1 + tensor.dim()], known[1 + tensor.dim() :]
        if type(tensor) in PLAIN_TENSORS and not tensor.is_meta:
            storage, begin = 0, address_of(tensor)
        else:
            storage, begin = storage_of(tensor), offset * tensor.itemsize
        last = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        end = begin + (last + 1) * tensor.itemsize
        yield _Region(label, storage, begin, end, tensor.itemsize, shape, strides)


def _neighbours(regions: list[_Region]) -> Iterator[tuple[_Region, _Region]]:
    """The pairs of which one begins before the other ends."""
    regions = sorted(regions, key=lambda region: (region.storage, region.begin))
    for index, first in enumerate(regions):
        for later in range(index + 1, len(regions)):
            second = regions[later]
            if second.storage != first.storage or second.begin >= first.end:
                break
            yield first, second


def _share_a_byte(first: _Region, second: _Region) -> bool:
    """The test is exact, since columns of one matrix interleave, and are often written together."""
    unit = math.gcd(first.itemsize, second.itemsize, second.begin - first.begin)
    steps: dict[int, int] = Counter()  # how many steps of each length may be taken
    for region in (first, second):
        steps[unit] += region.itemsize // unit - 1
        for size, stride in zip(region.shape, region.strides, strict=True):
            steps[stride * region.itemsize] += size - 1
    # Going forwards from the start of one and backwards from the end of the other, they meet.
    useful = [(length, count) for length, count in steps.items() if length and count]
    return _is_reachable(second.end - unit - first.begin, sorted(useful, reverse=True))


def _is_reachable(distance: int, steps: Sequence[tuple[int, int]]) -> bool:
    if not steps:
        return distance == 0
    if distance % math.gcd(*(length for length, _ in steps)):
        return False
    (length, most), shorter = steps[0], steps[1:]
    reach = sum(length * count for length, count in shorter)
    counts = range(max(0, -((reach - distance) // length)), min(most, distance // length) + 1)
    return any(_is_reachable(distance - count * length, shorter) for count in counts)


def _is_copied(parameter: Parameter, tensor: Tensor) -> bool:
    if not parameter.is_laid_out or tensor.layout != torch.strided:
        return False
    has_the_rank = len(parameter.arrangement.order) in (0, tensor.dim())  # or its rule refuses it
    return not is_arranged(tensor, parameter.arrangement if has_the_rank else CONTIGUOUS)


def _warn_of_costly_copies(op: Op, copied: Mapping[str, Tensor]) -> None:
    for label, tensor in copied.items():
        if type(tensor) in PLAIN_TENSORS and tensor.nbytes >= _COSTLY_COPY:
            _warn_of_copies(op, name_of(label))


@cache
def _warn_of_copies(op: Op, name: str) -> None:
    warnings.warn(
        f"{op.name}: {name} is not laid out as its rule says, so each call copies it there and"
        " back. If the kernel follows strides, list it under `strided`.",
        stacklevel=2,
    )
