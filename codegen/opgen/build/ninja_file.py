"""Writes the build graph, in ninja's language."""

from __future__ import annotations

import hashlib
import os
import shlex
from pathlib import Path

from opgen.layout import GENERATED

from .files import write_if_changed
from .sources import missing_declarations
from .toolchain import Toolchain

LINKED = "linked.so"
LINK_LOG = "link.log"
OPS_WORTH_PRECOMPILING = 4
# NDEBUG drops the assertions in torch's headers, as torch's own build does.
_GENERATED_FLAGS = ("-DNDEBUG", "-fno-plt")

# A tool writes beside its output, so that a build which is killed leaves no half-written one.
# Python's own symbols are rightly missing at link time, so the others are looked for in a log.
_RULES = f"""\
ninja_required_version = 1.10

rule compile
  command = $tool $more -MMD -MT $out -MF $out.d -c $in -o $out.tmp && mv $out.tmp $out
  description = Compiling $shown
  depfile = $out.d
  deps = gcc

rule link
  command = $tool -shared @$out.rsp -o $out.tmp $more -Wl,-z,defs,--warn-unresolved-symbols $
      2>{LINK_LOG} && mv $out.tmp $out || (cat {LINK_LOG}; exit 1)
  description = Linking
  rspfile = $out.rsp
  rspfile_content = $in
"""


def write_ninja_file(folder: Path, toolchain: Toolchain, sources: list[str]) -> None:
    graph = _Graph(folder, toolchain)
    graph.add_generated()
    graph.add_user_sources(sources)
    write_if_changed(folder / "build.ninja", graph.text().encode())


def _escape(path: object) -> str:
    return str(path).replace("$", "$$").replace(" ", "$ ").replace(":", "$:")


def _command(words: list[str]) -> str:
    return shlex.join(words).replace("$", "$$")


class _Graph:
    def __init__(self, folder: Path, toolchain: Toolchain) -> None:
        self.folder = folder
        self.toolchain = toolchain
        self.manifest = toolchain.manifest
        self.lines = [_RULES]
        self.objects: list[str] = []
        # Another compiler behind the same name must not reuse these objects.
        self.compiler_stamp = "compiler.txt"
        write_if_changed(folder / self.compiler_stamp, toolchain.version.encode())

    def tool(self, name: str, words: list[str]) -> None:
        self.lines.append(f"{name} = {_command(words)}")

    def edge(self, output: str, source: str, tool: str, more: list[str], after: str = "") -> None:
        path = os.path.relpath(self.manifest.root / source, self.folder)
        if not (self.folder / path).exists():  # `..` leads elsewhere from a linked build folder
            path = str(self.manifest.root / source)
        self.lines += [
            f"build {_escape(output)}: compile {_escape(path)} | {self.compiler_stamp} {after}",
            f"  tool = ${tool}",
            f"  more = {_command(more)}",
            f"  shown = {source.replace('$', '$$')}",
        ]

    def compile(self, source: str, tool: str, more: list[str], after: str = "") -> None:
        unique = hashlib.sha256(source.encode()).hexdigest()[:8]
        self.objects.append(f"objects/{Path(source).stem}.{unique}.o")
        self.edge(self.objects[-1], source, tool, more, after)

    def add_generated(self) -> None:
        toolchain = self.toolchain
        # The user's flags, such as -ffast-math, are meant for kernels and not for the runtime.
        self.tool("runtime", toolchain.cxx("-O3", *_GENERATED_FLAGS, with_options=False))
        self.tool("op", toolchain.cxx("-O2", *_GENERATED_FLAGS, *toolchain.cuda_macros))
        ops = [source for source in self.manifest.sources if source.startswith(f"{GENERATED}/ops/")]
        for source in sorted(set(self.manifest.sources) - set(ops)):
            version = f'-DOPGEN_TORCH_VERSION="{toolchain.torch.version}"'
            self.compile(source, "runtime", [version] if source.endswith("/stamp.cpp") else [])

        more, after = [], ""
        if toolchain.can_precompile and len(ops) >= OPS_WORTH_PRECOMPILING:
            header = self.folder / "precompiled.h"
            included = f"generated/opgen/{toolchain.target.cpp_header}"
            write_if_changed(header, f'#include "{included}"\n'.encode())
            more, after = ["-include", header.name], f"{header.name}.gch"
            self.edge(
                after, os.path.relpath(header, self.manifest.root), "op", ["-x", "c++-header"]
            )
        for source in ops:
            self.compile(source, "op", more, after)

    def add_user_sources(self, sources: list[str]) -> None:
        toolchain = self.toolchain
        self.tool("cxx", toolchain.cxx("-O3", *toolchain.cuda_macros, *toolchain.openmp))
        if toolchain.cuda:
            self.tool("nvcc", toolchain.nvcc())
        for source, headers in missing_declarations(self.manifest, sources).items():
            more = [word for h in headers for word in ("-include", str(self.manifest.root / h))]
            self.compile(source, "nvcc" if source.endswith(".cu") else "cxx", more)

    def text(self) -> str:
        toolchain = self.toolchain
        link = [
            f"build {LINKED}: link {' '.join(map(_escape, self.objects))}",
            f"  tool = LC_ALL=C {_command(toolchain.compiler + toolchain.openmp)}",
            f"  more = {_command(toolchain.libraries())}",
        ]
        return "\n".join([*self.lines, *link, ""])
