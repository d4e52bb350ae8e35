"""Chooses among a device's kernels. For a list that is all C++, choice.cpp does the same."""

import importlib
import os
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any, NamedTuple

import torch

from ..errors import failure, requirement
from ..loading.library import Library
from ..op import Op
from ..private.compiler import end_graph, hidden_from_dynamo
from ..private.modes import without_dispatch_modes

# From a kernel's name to the arguments of `requirement`, if the call fails one of its conditions.
UnmetBy = Callable[[str], tuple[Any, ...] | None]


class Choice(NamedTuple):
    name: str = ""
    is_strict: bool = True  # otherwise, a call that the kernel doesn't fit goes to another


kernel_lists: dict[Op, list["KernelList"]] = {}  # each package has a copy of this module
# The last of each counts, in all threads, since a backward pass has its own.
_active: dict[Op, list[Choice]] = {}
_lock = threading.Lock()


class KernelList:
    def __init__(
        self,
        library: Library,
        op: Op,
        key: str,
        names: Sequence[str],
        in_cpp: Collection[str] = (),
        needs: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self.op, self.key, self.names, self.needs = op, key, names, needs or {}
        built = library.binary.built_kernels(op) if library.binary and in_cpp else []
        self.unbuilt = {name for name in in_cpp if (key, name) not in built}
        kernel_lists.setdefault(op, []).append(self)
        self._choices = _active.setdefault(op, [Choice()])

    def choose(self, device: torch.device, unmet_by: UnmetBy = lambda _: None) -> str:
        chosen, is_strict = self._choices[-1]
        if chosen in self.names and self._fits(chosen, unmet_by):
            return chosen
        if chosen and is_strict:
            why = (
                self._why_not(chosen, unmet_by) if chosen in self.names else f"is not for {device}"
            )
            raise failure(self.op, f"the kernel {chosen} was chosen, but it {why}")
        for name in self.names:
            if self._fits(name, unmet_by):
                return name
        reasons = "".join(f"\n  {name} {self._why_not(name, unmet_by)}" for name in self.names)
        raise failure(self.op, f"no kernel fits this call on {device}:{reasons}")

    def _fits(self, name: str, unmet_by: UnmetBy) -> bool:
        # A module is imported only for a call that can use it.
        return name not in self.unbuilt and not unmet_by(name) and not self.why_absent(name)

    def _why_not(self, name: str, unmet_by: UnmetBy) -> str:
        unmet = None if name in self.unbuilt else unmet_by(name)
        return requirement(self.op, *unmet) if unmet else self.why_absent(name)

    def why_absent(self, name: str) -> str:
        """Why no call can run that kernel here, if none can."""
        for module in self.needs.get(name, ()):
            try:
                if not _is_installed(module):
                    return f"needs {module}, which is not installed"
            except Exception as error:
                what = f"its kernel {name} needs {module}, which is installed but fails to import"
                raise ImportError(f"{self.op.name}: {what}: {error}") from error
        return "is not in this build" if name in self.unbuilt else ""


@cache
def _is_installed(module: str) -> bool:
    try:
        with without_dispatch_modes():
            importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        return False
    return True


def capability(device: torch.device) -> int:
    if device.type != "cuda":
        return 0
    major, minor = torch.cuda.get_device_capability(device)
    return 10 * major + minor


def using_kernels(
    library: Library, names: Mapping[str, str | None], is_strict: bool = True
) -> AbstractContextManager[None]:
    """`names` are by `op.overload`."""
    end_graph()  # or torch.compile would make the choice only after the graph has run
    ops = _ops_with_lists()
    choices = {ops[op]: Choice(name, is_strict) for op, name in names.items() if name is not None}
    for op, choice in choices.items():
        if problem := _why_unknown(op, choice.name):
            raise ValueError(problem)
    return _using(library, choices)


@contextmanager
@hidden_from_dynamo
def _using(library: Library, choices: Mapping[Op, Choice]) -> Iterator[None]:
    end_graph()
    _update(library, choices, list.append)
    try:
        yield
    finally:
        _update(library, choices, _remove)


def choose_from_environment(library: Library) -> None:
    """OPGEN_KERNELS may name the ops of other packages too."""
    ops, setting = _ops_with_lists(), os.environ.get("OPGEN_KERNELS", "")
    for entry in filter(None, "".join(setting.replace(";", ",").split()).split(",")):
        qualified, _, name = entry.partition("=")
        namespace, _, op = qualified.removesuffix(".default").partition("::")
        if not (namespace and op and name):
            example = "myops::attend=triton,myops::norm=reference"
            raise ImportError(f"OPGEN_KERNELS holds '{entry}'. Write it like {example}")
        if namespace != library.origin.namespace:
            continue
        if op not in ops:
            why = f"only these ops have a list of kernels: {', '.join(ops)}"
            raise ImportError(f"OPGEN_KERNELS names {qualified}, but {why}")
        if problem := _why_unknown(ops[op], name):
            raise ImportError(f"OPGEN_KERNELS holds '{entry}', but {problem}")
        _update(library, {ops[op]: Choice(name)}, list.append)


def _ops_with_lists() -> dict[str, Op]:
    return {op.name.partition("::")[2]: op for op in kernel_lists}


def _why_unknown(op: Op, name: str) -> str:
    known = dict.fromkeys(one for listed in kernel_lists[op] for one in listed.names)
    return "" if name in known else f"{op.name} has no kernel {name!r}. It has {', '.join(known)}"


def _update(
    library: Library, choices: Mapping[Op, Choice], change: Callable[[list[Choice], Choice], None]
) -> None:
    """The blocks of several threads may end in any order, and the latest that is open counts."""
    with _lock:
        for op, choice in choices.items():
            change(_active[op], choice)
            if library.binary:
                library.binary.choose_kernel(op, *_active[op][-1])


def _remove(active: list[Choice], choice: Choice) -> None:
    active[:] = [one for one in active if one is not choice]
