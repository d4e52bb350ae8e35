"""The parts of an op's file that choose among the C++ kernels of a dispatch key."""

from __future__ import annotations

from dataclasses import dataclass

from opgen.emit.cpp.adapters import Adapter, key_role, role_of
from opgen.emit.cpp.expressions import Expressions
from opgen.emit.cpp.rules import words_for
from opgen.emit.templating import wrap
from opgen.model.devices import DEVICES
from opgen.model.expr import conjuncts
from opgen.model.project import Op


@dataclass(frozen=True)
class Candidate:
    adapter: Adapter
    fits: str  # the name of the function that tests its conditions
    tests: list[str]


@dataclass(frozen=True)
class KernelList:
    key: str
    role: str
    macro: str  # without which none of them is compiled
    candidates: list[Candidate]


def kernel_lists(op: Op, adapters: list[Adapter]) -> list[KernelList]:
    cpp, found = Expressions(op), []
    for key in op.lists:
        candidates = [_candidate(cpp, one) for one in adapters if one.kernel.key == key]
        macro = DEVICES[key].macro if key in DEVICES else ""
        found += [KernelList(key, key_role(key), macro, candidates)] if candidates else []
    return found


def _candidate(cpp: Expressions, adapter: Adapter) -> Candidate:
    tests = [
        wrap("call.meets(", ["why", cpp.code(part), *words_for(cpp, one)], ")", indent=12)
        for one in adapter.kernel.conditions
        for part in conjuncts(one.expr)
    ]
    return Candidate(adapter, f"fits_{role_of(adapter.kernel)}" if tests else "nullptr", tests)
