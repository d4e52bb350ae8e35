"""What a call costs, by each route, beside other ways to make the same op."""

from __future__ import annotations

import itertools
import tempfile
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from pathlib import Path

import torch

from benchmarks import rivals
from benchmarks.rivals import Product, Rival
from benchmarks.shape_memory import print_growth
from benchmarks.tables import print_header, print_row
from opgen.verify.bench.timing import Call, duration, seconds

_CHAIN = 20
_LONGEST = 4096
# Inductor needs a C++ compiler on the CPU, and would fuse the chain of `torch.mul`.
_BACKEND = "aot_eager"
_SECONDS_FOR_A_RIVAL = 0.3
_ABSENT = "n/a"


@dataclass(frozen=True)
class _Workload:
    title: str
    route: Callable[[Rival], Product | None]
    prepare: Callable[[Product], Call]
    calls: int = 1  # The time is divided by this.


def calls(_device: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        in_cpp = rivals.hand_written(Path(scratch))
        for index, target in enumerate(rivals.CPP_TARGETS):
            in_cpp.append(rivals.generated_in_cpp(Path(scratch), f"bench{index}", target))
        _compare(Path(scratch), "bench_python", in_cpp)


def python_calls(_device: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        _compare(Path(scratch), "bench_python_alone", [])


def _compare(folder: Path, package: str, in_cpp: Sequence[Rival]) -> None:
    ours = rivals.generated_in_python(folder, package)
    everyone = [rivals.built_in(), rivals.custom_op(), rivals.raw_library(), *in_cpp, ours]
    _print_tables("Without grad", everyone, _without_grad())
    with torch.inference_mode():
        _print_tables("Under `torch.inference_mode()`", everyone, _without_grad())
    _print_tables("With grad", [one for one in everyone if one.differentiable], _with_grad())
    print_growth(package)


def _without_grad() -> list[_Workload]:
    x, y = (torch.rand(4) + 0.5 for _ in range(2))
    tensors = [torch.rand(length) for length in range(1, _LONGEST + 1)]

    def once(product: Product) -> Call:
        return partial(product, x, y)

    def compiled(product: Product) -> Call:
        return partial(_compiled_chain(product), x, y)

    def on_new_shapes(product: Product) -> Call:
        cycle = itertools.cycle(tensors)
        return lambda: product(tensor := next(cycle), tensor)

    return [
        _Workload("a call", attrgetter("function"), once),
        _Workload("through `torch.ops`", attrgetter("overload"), once),
        _Workload(f"compiled, `{_BACKEND}`", attrgetter("traceable"), compiled, _CHAIN),
        _Workload("a new shape at each call", attrgetter("function"), on_new_shapes),
    ]


def _with_grad() -> list[_Workload]:
    x, y = ((torch.rand(4) + 0.5).requires_grad_() for _ in range(2))

    def backward_through(count: int, product: Product) -> None:
        result = x
        for _ in range(count):
            result = product(result, y)
        torch.autograd.grad(result, (x, y), y)

    def chain_of(count: int) -> Callable[[Product], Call]:
        return lambda product: partial(backward_through, count, product)

    usual = attrgetter("differentiable")
    return [
        _Workload("a call", usual, lambda product: partial(product, x, y)),
        _Workload("forward and backward", usual, chain_of(1)),
        _Workload(f"a chain of {_CHAIN}", usual, chain_of(_CHAIN)),
        _Workload("its backward calls the op", attrgetter("self_calling"), chain_of(_CHAIN)),
    ]


def _compiled_chain(product: Product) -> Product:
    def chain(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        for _ in range(_CHAIN):
            x = product(x, y)
        return x

    # Dynamo keeps graphs by code object. Rivals that shared one would try each other's guards.
    copy = types.FunctionType(chain.__code__.replace(), globals(), closure=chain.__closure__)
    return torch.compile(copy, backend=_BACKEND, fullgraph=True, dynamic=False)


def _measure(workload: _Workload, everyone: Sequence[Rival]) -> dict[str, float]:
    """The time of each rival that has the workload's route, by name."""
    ready = {one.name: workload.prepare(way) for one in everyone if (way := workload.route(one))}
    times = seconds(list(ready.values()), budget=_SECONDS_FOR_A_RIVAL * len(ready))
    return {name: time / workload.calls for name, time in zip(ready, times, strict=True)}


def _print_tables(title: str, everyone: Sequence[Rival], workloads: Sequence[_Workload]) -> None:
    columns = [_measure(workload, everyone) for workload in workloads]
    forms = {
        f"x {rivals.custom_op().name}": (rivals.custom_op(), "{ratio:.2f}"),
        f"x {rivals.built_in().name}, and the time": (rivals.built_in(), "{ratio:.2f} ({time})"),
    }
    for heading, (peer, form) in forms.items():
        print_header(f"{title}, {heading}", "", *(workload.title for workload in workloads))
        for rival in everyone:
            print_row(rival.name, *(_cell(form, times, rival, peer) for times in columns))


def _cell(form: str, times: dict[str, float], rival: Rival, peer: Rival) -> str:
    if rival.name not in times:
        return _ABSENT
    time = times[rival.name]
    return form.format(ratio=time / times[peer.name], time=duration(time))
