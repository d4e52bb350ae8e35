"""What both kinds of draft take from the C++: names, `dispatch` and headers."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from opgen.importing.cpp_devices import (
    DeviceReader,
    Devices,
    code_by_device,
    named_device,
    reached_from,
)
from opgen.importing.cpp_search import FOR_NVCC, Binding, Declaration, Sources, only_call
from opgen.importing.entry import Entry, Topic, comment, todo
from opgen.model.devices import DEVICES
from opgen.model.project import IMPLICIT
from opgen.recording.call import Call
from opgen.verify.sampling.recorded import device_of

# Autograd saw into such a function, and doesn't see into a device's kernel.
ASK_FOR_DERIVATIVES = todo(f"`derivatives`, or the key {IMPLICIT} if it only calls other ops")
CHECK_DEVICES = "check the devices: the sources don't show which ones the function serves"
_LITERALS = {"true": "True", "false": "False"}
_RANDOM = re.compile(r"\b(?:(?:at|torch)::(?:rand\w*|multinomial|bernoulli)|rand|curand\w*)\s*\(")


@dataclass(frozen=True)
class CppKernel:
    binding: Binding
    count: int  # of its parameters
    call: str = ""  # such as `(x, k)`, unless it takes just the op's arguments

    @property
    def text(self) -> str:
        return self.binding.function + self.binding.template + self.call


def argument_names(given: list[str], declaration: Declaration | None) -> list[str]:
    """The declaration's names, in place of torch's `_0` and pybind11's `arg0`."""
    declared = declaration.names if declaration else [""] * len(given)
    names = [
        other if other.isascii() and other and re.fullmatch(r"(_|arg)\d+", name) else name
        for name, other in zip(given, declared, strict=False)
    ]
    return names if len(set(names)) == len(given) else given


def devices_of(binding: Binding, count: int, sources: Sources) -> Devices:
    """What the sources show of a function that is bound with no dispatch key."""
    definition = sources.definition(binding, count)
    if definition is None:
        return named_device(binding.function)
    return DeviceReader(sources).devices(definition)


def kernels_behind(
    binding: Binding, keys: tuple[str, ...], names: list[str], sources: Sources
) -> tuple[dict[str, CppKernel], list[str]]:
    """The kernel for each key, and comments on them.

    The dispatcher takes the place of a function that only chooses by device. One that does more
    stays the kernel, so that the draft behaves as the library did.
    """
    kernels = dict.fromkeys(keys, CppKernel(binding, len(names)))
    definition = sources.definition(binding, len(names))
    if definition is None:
        return kernels, []
    notes, function = [], binding.function or "the lambda"
    for key, code in code_by_device(definition).items():
        before, mark, last = code.rpartition("return ")
        inner = _called_kernel(mark + last, binding, definition, names, sources)
        if key not in kernels or inner is None:
            continue
        if before.strip():
            steps = " ".join(before.split())[:200]
            notes += todo(f"on {key}, {function} calls {inner.text}, but first does this: {steps}")
        else:
            kernels[key] = inner
    if kernels and all(kernel.binding != binding for kernel in kernels.values()):
        notes += comment(f"`dispatch` takes the place of {function}, in {definition.path}.")
    return kernels, notes + _doubts(definition, sources)


def _called_kernel(
    code: str, binding: Binding, caller: Declaration, names: list[str], sources: Sources
) -> CppKernel | None:
    """The kernel, if the code is a call that `dispatch` can make."""
    call = only_call(code)
    if call is None or len(caller.names) != len(names):
        return None
    function, arguments = call
    known = _LITERALS | dict(zip(caller.names, names, strict=True))
    if not all(one in known or re.fullmatch(r'"\w*"|0|-?[1-9]\d*', one) for one in arguments):
        return None
    function = sources.qualified(function, caller.path, caller.offset)
    inner = replace(binding, path=caller.path, function=function, template="", lambda_=None)
    declaration = sources.declaration(inner, len(arguments))
    if declaration is None or declaration.path.endswith(FOR_NVCC):
        return None
    passed = [known.get(one, one) for one in arguments]
    return CppKernel(inner, len(passed), "" if passed == names else f"({', '.join(passed)})")


def _doubts(definition: Declaration, sources: Sources) -> list[str]:
    reached, lines = reached_from(definition, sources), []
    if applied := [one.function for one in reached if one.function.endswith("::apply")]:
        lines += todo(
            f"`derivatives`. In a device's kernel, {applied[0]} records no gradient, so write"
            " its backward as formulas"
        )
    if drawing := [one for one in reached if _RANDOM.search(one.body or "")]:
        lines += todo(
            f"`tags: [nondeterministic_seeded]`, if the random numbers that {drawing[0].path}"
            " draws can change the result"
        )
    return lines


def dispatch_lines(kernels: dict[str, str]) -> list[str]:
    """`kernels` has the YAML for each key. Keys with the same kernel share a line."""
    lines = ["dispatch:"]
    for text in dict.fromkeys(kernels.values()):
        lines.append(f"  {', '.join(key for key in kernels if kernels[key] == text)}: {text}")
    return lines


def add_headers(entry: Entry, kernels: dict[str, CppKernel], sources: Sources) -> None:
    for kernel in dict.fromkeys(kernels.values()):
        if not kernel.binding.function:
            continue
        is_for_cuda = all(key == "CUDA" for key in kernels if kernels[key] == kernel)
        declaration = sources.declaration(kernel.binding, kernel.count)
        if declaration is None or declaration.path.endswith(FOR_NVCC):
            key = "build.cuda_headers" if is_for_cuda else "build.headers"
            entry.lines += todo(
                f"list a C++ file that declares {kernel.binding.function} in `{key}`"
            )
            continue
        entry.headers.append(declaration.path)
        if not is_for_cuda:
            definition = sources.definition(kernel.binding, kernel.count) or declaration
            entry.needed_without_cuda |= {declaration.path, definition.path}


def left_out_of_the_build(binding: Binding) -> Entry:
    problem = f"{binding.path} registers it only in a build with CUDA. Import such a build"
    return Entry(binding.name, f"{binding.name}(...)", problem=problem)


def add_notes(entry: Entry, notes: list[str]) -> None:
    """The comments on an entry's kernels. One of them may ask whether it is random."""
    starts = [n for n, line in enumerate(notes) if not line.startswith("#   ")]
    for start, end in zip(starts, [*starts[1:], len(notes)], strict=False):
        if "nondeterministic_seeded" in notes[start]:
            entry.add(Topic.RANDOM, notes[start:end])
        else:
            entry.lines += notes[start:end]


def recorded_devices(calls: Iterable[Call]) -> list[str]:
    """As dispatch keys."""
    used = set(map(device_of, calls))
    return [key for key, device in DEVICES.items() if device.type in used]
