"""The list of checks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from opgen.build.manifest import BuildError
from opgen.model.project import Op
from opgen.verify.conformance import (
    autocast_checks,
    batch_checks,
    gradient_checks,
    kernel_checks,
    nonfinite_checks,
    offset_checks,
    onnx_checks,
    row_checks,
    sharding_checks,
    stream_checks,
    transform_checks,
    value_checks,
    variant_checks,
    write_checks,
)
from opgen.verify.sampling.sampler import listed_dtypes
from opgen.verify.sampling.samples import Samples
from opgen.verify.sampling.selection import known_names
from opgen.verify.sampling.subject import Subject


def _widest_dtypes(op: Op) -> list[str]:
    """Finite differences need all the precision that there is."""
    listed = listed_dtypes(op) if op.rules.dtypes or op.is_existing else ["float64"]
    pairs = (("float64", "float32"), ("complex128", "complex64"))
    found = [next((name for name in pair if name in listed), "") for pair in pairs]
    return list(filter(None, found)) or listed[:1]


def _exported_dtypes(op: Op) -> list[str]:
    """ONNX Runtime has few kernels for other floats."""
    return ["float32"] if "float32" in listed_dtypes(op) else listed_dtypes(op)[:1]


def _narrowest_dtype(op: Op) -> list[str]:
    """It takes the least memory. Triton's interpreter lacks bfloat16."""
    return [
        min(listed_dtypes(op), key=lambda name: (name == "bfloat16", getattr(torch, name).itemsize))
    ]


@dataclass(frozen=True)
class Advice:
    """A note for an op that passes a trial on every device and in every dtype."""

    trial: Callable[[Subject, Samples], None]
    text: str


@dataclass(frozen=True)
class Check:
    run: Callable[[Subject, Samples], str | None]  # it may return a note on how it ran
    dtypes: Callable[[Op], list[str]] = listed_dtypes
    spans_devices: bool = False
    depends_on_values: bool = True  # so that an invalid index could be what fails it
    advice: Advice | None = None
    compares_calls: bool = True  # of the op, so that it can't judge one that fails `repeat`
    takes_gradients: bool = False
    can_be_saved: bool = True
    is_slow: bool = False  # however small the samples are, so that --quick leaves it out
    device: str = ""  # the only one that it is for


CHECKS = {
    "runs": Check(kernel_checks.runs, compares_calls=False),
    "repeat": Check(kernel_checks.repeat, compares_calls=False, takes_gradients=True),
    "opcheck": Check(transform_checks.opcheck, can_be_saved=False, is_slow=True),
    "fake": Check(
        transform_checks.fake, depends_on_values=False, compares_calls=False, is_slow=True
    ),
    "strided": Check(kernel_checks.strided, takes_gradients=True),
    "empty": Check(kernel_checks.empty, compares_calls=False, takes_gradients=True),
    "written": Check(write_checks.written, compares_calls=False),
    "mutation": Check(
        write_checks.mutation, depends_on_values=False, compares_calls=False, takes_gradients=True
    ),
    "isolated": Check(row_checks.isolated, takes_gradients=True),
    "invariant": Check(row_checks.invariant),
    "offsets": Check(offset_checks.offsets, _narrowest_dtype, is_slow=True),
    "nonfinite": Check(nonfinite_checks.nonfinite),
    "autocast": Check(autocast_checks.autocast, takes_gradients=True),
    "grad": Check(gradient_checks.backward, _widest_dtypes, takes_gradients=True),
    "tangent": Check(gradient_checks.forward, _widest_dtypes, takes_gradients=True),
    "gradgrad": Check(gradient_checks.second_order, _widest_dtypes, takes_gradients=True),
    "vmap": Check(
        transform_checks.vmap, advice=Advice(batch_checks.unclaimed, batch_checks.ADVICE)
    ),
    "compile": Check(transform_checks.compiled, takes_gradients=True, is_slow=True),
    "autogen": Check(variant_checks.autogen, can_be_saved=False),
    "sharding": Check(sharding_checks.sharding, can_be_saved=False),
    "onnx": Check(onnx_checks.onnx, _exported_dtypes, can_be_saved=False, is_slow=True),
    "cuda": Check(value_checks.cuda, spans_devices=True, takes_gradients=True),
    "stream": Check(stream_checks.stream, _narrowest_dtype, device="cuda", can_be_saved=False),
    "reference": Check(value_checks.reference, compares_calls=False),
}
REPLAY = "calls"  # the check of --calls, which draws nothing


def check_names(wanted: Sequence[str], has_calls: bool) -> list[str]:
    """Those to run, in order. With a recording, the others run only if they are named."""
    if not has_calls and REPLAY in wanted:
        raise BuildError(f"the check '{REPLAY}' needs a recording: pass --calls")
    named = known_names("check", wanted, [*CHECKS, REPLAY]) if wanted or not has_calls else []
    return [name for name in CHECKS if name in named] + [REPLAY] * has_calls
