"""Reads from a C++ function's body which devices it serves."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from opgen.importing.cpp_search import FOR_NVCC, Declaration, Sources
from opgen.importing.cpp_text import (
    STRING,
    Nesting,
    as_built_with_cuda,
    block_at,
    without_strings,
)

_TEST = r"""(?P<not>!\s*)?[\w.()\[\]]+?
    (?:\.is_(?P<is>cuda|cpu)\(\)
    |\.type\(\)\s*==\s*[\w:]+::k?(?P<equals>CUDA|CPU)\b)"""
_IF = re.compile(rf"\bif\s*\(\s*{_TEST}\s*\)\s*", re.VERBOSE)
_TERNARY = re.compile(
    rf"\breturn\s+(?P<test>{_TEST})\s*\?(?P<then>[^;?]*?)(?<!:):(?!:)(?P<else>[^;?]*);", re.VERBOSE
)
_CHECK = re.compile(rf"(?:CHECK|ASSERTM?|assert)\s*\(\s*{_TEST}\s*[,)&]", re.VERBOSE)
_OTHER_TEST = re.compile(r"\b(?:if|switch)\s*\([^;{]*(?:is_cuda|is_cpu|kCUDA|DeviceType::CUDA)")
_RAISES = re.compile(
    r"\s*(?:throw\b|AT_ERROR\b|C10_THROW_ERROR\b|\w*(?:CHECK|ASSERT)\w*\(\s*false)"
)
_RETURNS = re.compile(r"(?:^|[;}])\s*return\b[^;]*;\s*$")
_USES_CUDA = re.compile(r"<<<|CUDAStream|CUDAGuard|cudaStream_t")
_READS_DATA = re.compile(r"data_ptr\b|accessor\d*\s*<|\.data\s*<")
_STATEMENT = re.compile(rf"(?:{STRING}|[^;\"])*;")
_MOST_REACHED = 200


@dataclass(frozen=True)
class Devices:
    keys: tuple[str, ...] = ()  # none if nothing ties the function to a device
    is_guess: bool = False


_CPU, _CUDA = Devices(("CPU",)), Devices(("CUDA",))
GUESSED = Devices(("CPU", "CUDA"), is_guess=True)


def named_device(function: str) -> Devices:
    words = re.split(r"_|::", function.lower())
    if ("cpu" in words) == ("cuda" in words):
        return Devices()
    return _CPU if "cpu" in words else _CUDA


class DeviceReader:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._read: dict[Declaration, Devices] = {}

    def devices(self, function: Declaration) -> Devices:
        if function not in self._read:
            self._read[function] = Devices()  # for a function that calls itself
            self._read[function] = self._devices(function)
        return self._read[function]

    def _devices(self, function: Declaration) -> Devices:
        code = without_strings(function.body or "")
        branches = code_by_device(function)
        called = [self.devices(one) for one in self._sources.callees(function)]
        uses_cuda = _USES_CUDA.search(code) or _is_for_nvcc(function)
        reads_data = _READS_DATA.search(code)
        if branches or _OTHER_TEST.search(code):
            # A function may also choose by device between two ways to call other ops.
            is_kernel = uses_cuda or reads_data or any(one.keys for one in called)
            if len(branches) != 1 and not is_kernel:
                return Devices()
            return Devices(tuple(branches)) if branches else GUESSED

        checked = {_tested_key(match) for match in _CHECK.finditer(code)}
        # CUDA comes first, since a CUDA kernel may take some of its tensors on the CPU.
        if "CUDA" in checked or uses_cuda or _CUDA in called:
            return _CUDA
        if checked:
            return _CPU
        if (named := named_device(function.function)).keys:
            return named
        if reads_data:  # or only hands the pointer on, to code that wasn't found
            called.append(Devices(_CPU.keys, is_guess=self._sources.mention_cuda))
        return max(called, key=lambda one: (len(one.keys), not one.is_guess), default=Devices())


def _is_for_nvcc(function: Declaration) -> bool:
    """A macro there says nothing: it may only be the nearest of several with its name."""
    return function.path.endswith(FOR_NVCC) and not function.function.isupper()


def reached_from(function: Declaration, sources: Sources) -> list[Declaration]:
    """The function, and those that it calls, directly or not."""
    reached = [function]
    for caller in reached:
        if len(reached) < _MOST_REACHED:
            reached += [one for one in sources.callees(caller) if one not in reached]
    return reached


def code_by_device(function: Declaration) -> dict[str, str]:
    """If a function chooses by device, what it runs on each device for which it doesn't raise."""
    code = as_built_with_cuda(function.body or "")
    code = _TERNARY.sub(r"if (\g<test>) return \g<then>; else return \g<else>;", code)
    test = next(_outermost_tests(code), None)
    if test is None:
        return {}
    then, rest = _first_statement(code[test.end() :])
    otherwise = ""
    if re.match(r"\s*else\s+if\b", rest):
        otherwise, rest = rest.lstrip().removeprefix("else"), ""
    elif re.match(r"\s*else\b", rest):
        otherwise, rest = _first_statement(rest.lstrip().removeprefix("else"))
    elif not _RETURNS.search(then) and not _RAISES.match(then):
        return {}  # only a step that one device needs
    found = {}
    for key in GUESSED.keys:
        branch = then if key == _tested_key(test) else otherwise
        if not _RETURNS.search(branch):
            branch += rest
        if not _RAISES.match(branch):
            found[key] = code[: test.start()] + branch
    return found


def _outermost_tests(code: str) -> Iterator[re.Match[str]]:
    nesting = Nesting(code)
    return (test for test in _IF.finditer(code) if nesting.is_outermost(test.start()))


def _tested_key(test: re.Match[str]) -> str:
    """The device on which a test holds."""
    is_cuda = (test["is"] or test["equals"]).upper() == "CUDA"
    return "CUDA" if is_cuda != bool(test["not"]) else "CPU"


def _first_statement(code: str) -> tuple[str, str]:
    """A statement or the inside of a block, and the code after it."""
    code = code.lstrip()
    if code.startswith("{"):
        inside = block_at(code, 0)
        return inside, code[len(inside) + 2 :]
    match = _STATEMENT.match(code)
    return (match[0], code[match.end() :]) if match else (code, "")
