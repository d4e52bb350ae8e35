"""Compares where an op runs, and which parts of PyTorch it works with."""

from __future__ import annotations

from collections.abc import Iterator

from opgen.compatibility.change import Change, breaking, to_judge
from opgen.compatibility.rules import paired_values
from opgen.model.project import Op
from opgen.spec.analysis.coverage import take_all_calls
from opgen.spec.analysis.dtypes import can_be_floating

# These limit what torch.compile and CUDA graphs may do with a call.
_LIMITING_TAGS = (
    "cudagraph_unsafe", "data_dependent_output", "dynamic_output_shape", "nondeterministic_seeded",
)  # fmt: skip


def ability_changes(old: Op, new: Op) -> Iterator[Change]:
    if lost := [device.key for device in old.devices if device not in new.devices]:
        yield breaking(f"no longer runs on {', '.join(lost)}")
    if lost := [key for key in _nondeterministic(new) if key in _deterministic(old)]:
        yield breaking(f"now raises in deterministic mode on {', '.join(lost)}")
    yield from _derivative_changes(old, new)
    yield from _kernel_changes(old, new)
    if old.autograd.is_outside and not new.autograd.is_outside and old.schema.mutated:
        yield breaking("no longer stays outside autograd, so it can't write to a leaf")
    if new.why_not_compiled and not old.why_not_compiled:
        yield breaking(f"torch.compile no longer takes it: it {new.why_not_compiled}")
    if old.onnx and not new.onnx and not new.is_implicit:
        yield breaking("lost its `onnx` function")
    if _casts(old, old) != _casts(new, old):
        yield to_judge("autocast treats it differently")
    if len(new.shardable) < len(old.shardable) and not new.is_implicit:
        yield to_judge("DTensor shards it along fewer dims")
    for tag in _LIMITING_TAGS:
        if tag in new.tags and tag not in old.tags:
            yield to_judge(f"is now tagged {tag}")


def _kernel_changes(old: Op, new: Op) -> Iterator[Change]:
    if lost := [name for name in old.kernel_names if name not in new.kernel_names]:
        yield breaking(f"`use_kernels` can no longer choose {', '.join(lost)}")
    for device in (device for device in old.devices if device in new.devices):
        for was in old.kernels_for(device):
            rivals = [one for one in new.kernels_for(device) if {*one.needs} <= {*was.needs}]
            if not take_all_calls(rivals, was, old.rules.dtypes):
                yield to_judge(f"its {device.key} kernels may take fewer calls")
                break


def _nondeterministic(op: Op) -> list[str]:
    return [
        device.key
        for device in op.devices
        if any(kernel.is_nondeterministic for kernel in op.kernels_for(device))
    ]


def _deterministic(op: Op) -> list[str]:
    return [device.key for device in op.devices if device.key not in _nondeterministic(op)]


def _casts(op: Op, old: Op) -> tuple[dict[str, str], str | None]:
    """What autocast does to the arguments that callers of `old` pass, and to the results."""
    if op.autocast is None:
        return {}, None
    casts = {n: p for n, p in op.autocast.casts.items() if p != "none" and n in old.schema.values}
    return casts, op.autocast.output


def _derivative_changes(old: Op, new: Op) -> Iterator[Change]:
    if new.is_implicit:
        return
    floating = {
        name: new_name
        for name, new_name in paired_values(old, new).items()
        if old.schema.values[name].holds_tensors and new.schema.values[new_name].holds_tensors
        if can_be_floating(name, old.rules) and can_be_floating(new_name, new.rules)
    }
    inputs = [one.name for one in old.schema.arguments if one.name in floating]
    returns = [one.name for one in old.schema.returns if one.name in floating]
    if not returns and not old.schema.mutated:
        return

    was, now = old.autograd, new.autograd
    modes = {
        "gradient": (was.covered_by_derivatives, now.covered_by_derivatives),
        "forward-mode derivative": (was.covered_by_tangents, now.covered_by_tangents),
    }
    for mode, (had, has) in modes.items():
        if lost := [n for n in inputs if (old.is_implicit or n in had) and n not in has]:
            yield breaking(f"lost the {mode} for {', '.join(map(repr, lost))}")
    if not (old.is_implicit or was.covered_by_derivatives or was.covered_by_tangents):
        return
    for name in returns:
        if floating[name] in now.non_differentiable and name not in was.non_differentiable:
            yield breaking(f"the return '{name}' is now non_differentiable")
    if now.refuses_higher_derivatives and not was.refuses_higher_derivatives:
        yield to_judge("a higher derivative may now raise")
