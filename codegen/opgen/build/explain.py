"""Puts a compiler's or linker's complaint in terms of ops.yaml."""

from __future__ import annotations

import re
import textwrap

from .manifest import ExpectedKernel, Manifest

_UNDEFINED = re.compile(r"undefined (?:reference to [`']|symbol: )(.+?)'?$", re.MULTILINE)


def undefined_symbols(link_log: str) -> list[str]:
    symbols = dict.fromkeys(_UNDEFINED.findall(link_log))
    return [symbol for symbol in symbols if not re.match(r"_?Py[A-Z_]", symbol)]


def explain_undefined(manifest: Manifest, symbols: list[str]) -> str:
    by_function = {kernel.function: kernel for kernel in manifest.kernels}
    reports = []
    for symbol in symbols:
        kernel = by_function.get(re.split(r"[(\[]", symbol)[0])
        if kernel is None:
            reports.append(
                f"nothing defines {symbol}. Is a source or a library missing from `build`?"
            )
            continue
        reports.append(
            f"the {kernel.key} kernel of {kernel.op} is missing, or has another signature."
            f" Expected:\n{textwrap.indent(kernel.signature, '    ')}\n"
            "To keep a signature that takes these arguments in another form, name the header"
            " that declares it in `build.headers`."
        )
    return "\n".join(reports)


def explain_compile_errors(manifest: Manifest, output: str) -> str:
    failed = " ".join(re.findall(r"^FAILED: .*$|^.*\b(?:error|note)\b.*$", output, re.MULTILINE))
    words = set(re.findall(r"\w+", failed))

    def is_blamed(kernel: ExpectedKernel) -> bool:
        name = kernel.function.rpartition("::")[2]
        return name in words and bool(re.search(rf"(?:error|note)\b.*\b{name}\b", output))

    blamed = {kernel.signature: kernel for kernel in manifest.kernels if is_blamed(kernel)}
    notes = [
        f"The {kernel.key} kernel of {kernel.op} must be:\n{textwrap.indent(signature, '    ')}"
        for signature, kernel in list(blamed.items())[:10]
    ]
    return "\n".join(["the build failed; the compiler's messages are above.", *notes])
