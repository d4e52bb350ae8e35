"""Puts a compiler's or linker's complaint in terms of ops.yaml."""

from __future__ import annotations

import re
import textwrap

from opgen.spec.spec_file import decode, included

from .manifest import ExpectedKernel, Manifest

_UNDEFINED = re.compile(r"undefined (?:reference to [`']|symbol: )(.+?)'?$", re.MULTILINE)
_OF_PYTHON = re.compile(r"_?Py[A-Z_]")


def undefined_symbols(link_log: str) -> list[str]:
    symbols = dict.fromkeys(_UNDEFINED.findall(link_log))
    return [symbol for symbol in symbols if not _OF_PYTHON.match(symbol)]


def python_symbols(link_log: str) -> list[str]:
    return list(filter(_OF_PYTHON.match, _UNDEFINED.findall(link_log)))


def explain_undefined(manifest: Manifest, symbols: list[str]) -> str:
    by_function = {kernel.function: kernel for kernel in manifest.kernels}
    kernels, others = [], []
    for symbol in symbols:
        name = re.split(r"[(\[<]", symbol)[0].rpartition(" ")[2]
        if kernel := by_function.get(name):
            kernels.append(_wanted(manifest, kernel, "is missing, or has another signature"))
        else:
            others.append(f"nothing defines {symbol}. Does `build` lack a source or a library?")
    if kernels and not manifest.headers:
        kernels.append(
            "To keep a signature that takes these arguments in another form, name the header"
            " that declares it in `build.headers`."
        )
    return "\n".join([*dict.fromkeys(kernels), *others])


def explain_failure(manifest: Manifest, output: str) -> str:
    """The cause, where it can be told, and then the tools' own words."""
    errors = re.findall(r"^.*?\b(?:error|note)\b:(.*)$", output, re.MULTILINE)
    words = set(re.findall(r"\w+", " ".join(errors)))
    # An error in an adapter is one in its call, whatever the compiler names.
    adapters = set(re.findall(r"\bcalls_of_(\w+)::run_(\w+)", output))

    def is_blamed(kernel: ExpectedKernel) -> bool:
        adapter = kernel.op.partition("::")[2].replace(".", "_"), kernel.key.lower()
        return adapter in adapters or kernel.function.rpartition("::")[2] in words

    if symbols := undefined_symbols(output):
        causes = [explain_undefined(manifest, symbols)]
    else:
        blamed = {kernel.signature: kernel for kernel in filter(is_blamed, manifest.kernels)}
        problem = "may be undeclared, or have another signature"
        causes = [_wanted(manifest, kernel, problem) for kernel in list(blamed.values())[:10]]
    return "\n".join([*causes, "The build failed with:", output.rstrip()])


def _wanted(manifest: Manifest, kernel: ExpectedKernel, problem: str) -> str:
    signature = textwrap.indent(kernel.signature, "    ")
    where = _place_of(manifest, kernel)
    return f"{where}: the {kernel.key} kernel of {kernel.op} {problem}. Expected:\n{signature}"


def _place_of(manifest: Manifest, kernel: ExpectedKernel) -> str:
    """Find a kernel's line in the YAML. In the manifest, each new comment would make it stale."""
    spec = manifest.root / manifest.spec_file
    op = re.escape(kernel.op.partition("::")[2])
    entry = rf"\bfunc:[\s>|'\"+-]*(?:\w+::)?({op})\s*\("
    named = rf"(?:(?:(?!\bfunc:).)*?\b{kernel.key}\b[^\n]*?({re.escape(kernel.function)})\b)?"
    for path in (spec, *included(spec, manifest.include)):
        text = decode(path.read_bytes())
        if found := re.search(entry + named, text, re.DOTALL):
            line = text.count("\n", 0, max(found.start(1), found.start(2))) + 1
            return f"{path.relative_to(manifest.root)}:{line}"
    return manifest.spec_file
