"""Writes the build graph, in ninja's language."""

from __future__ import annotations

import hashlib
import os
import shlex
from pathlib import Path

from opgen.model.building import CUDA_CALLS, HOST_CALLS, INSTANCES, SOURCE_STAMP

from .batches import plan_batches
from .cache import HEADER_RECEIPT
from .files import write_if_changed
from .sources import missing_declarations
from .toolchain import Toolchain

COMPILED = "compiled"  # the target for all but the source stamp and the link
LINKED = "linked.so"
LIBRARY = "library.so"
LIBRARY_SOURCE = "library.cpp"  # in the build folder
# NDEBUG drops the assertions in torch's headers, as torch's own build does.
_GENERATED_FLAGS = ("-DNDEBUG", "-fno-plt")
_HEADERS_OF_EVERY_OP = ("ATen/core/Generator.h", "ATen/core/Tensor.h", "ATen/core/ivalue.h")
_LARGE_HEADERS = "torch/extension.h|torch/all.h|torch/script.h|ATen/ATen.h"

# A tool writes beside its output, so that a build which is killed leaves no half-written one.
# Python's own symbols are rightly missing at link time, so the others are looked for in a log.
_RULES = f"""\
ninja_required_version = 1.10

rule compile
  command = $tool $more -MMD -MT $out -MF $out.d -c $in -o $out.tmp && mv $out.tmp $out
  description = Compiling $shown
  depfile = $out.d
  deps = gcc

rule compile_shared
  command = "$$OPGEN_PYTHON" -I -S "$$OPGEN_CACHE_SCRIPT" $in $out $tool $more && mv $out.tmp $out
  description = Compiling $shown
  depfile = $out.d
  deps = gcc

rule find_large_headers
  command = $tool -E -MMD -MT $out -MF $out.d $in 2>/dev/null $
      | sed -nE 's,^# 1 ".*/({_LARGE_HEADERS})".*,#include <\\1>,p' >$out.tmp $
      && (cmp -s $out.tmp $out || mv $out.tmp $out)
  description = Scanning $shown
  depfile = $out.d
  deps = gcc
  restat = 1

rule link
  command = $tool -shared @$out.rsp -o $out.tmp $more -Wl,-z,defs,--warn-unresolved-symbols $
      2>$out.log && mv $out.tmp $out || (cat $out.log; exit 1)
  description = Linking
  rspfile = $out.rsp
  rspfile_content = $in
"""


def write_ninja_file(folder: Path, toolchain: Toolchain, sources: list[str], jobs: int) -> None:
    graph = _Graph(folder, toolchain)
    graph.add_tools()
    graph.add_generated(jobs)
    graph.add_calls()
    graph.add_user_sources(sources)
    graph.add_own_files()
    graph.add_links()
    write_if_changed(folder / "build.ninja", "\n".join([*graph.lines, ""]).encode())


def _escape(path: object) -> str:
    return str(path).replace("$", "$$").replace(" ", "$ ").replace(":", "$:")


def _command(words: list[str]) -> str:
    return shlex.join(words).replace("$", "$$")


def _stem(sources: list[str]) -> str:
    unique = hashlib.sha256("\n".join(sources).encode()).hexdigest()[:8]
    return f"{Path(sources[0]).stem}.{unique}"


class _Graph:
    def __init__(self, folder: Path, toolchain: Toolchain) -> None:
        self.folder = folder
        self.toolchain = toolchain
        self.manifest = toolchain.manifest
        self.runtime = f"{self.manifest.generated_dir}/opgen/runtime.cpp"
        generated = self.manifest.generated_dir
        starts = tuple(f"{generated}/{name}" for name in (HOST_CALLS, CUDA_CALLS, f"{INSTANCES}/"))
        self.calls = [source for source in self.manifest.sources if source.startswith(starts)]
        self.lines = [_RULES]
        self.objects: list[str] = []
        # Another compiler behind the same name must not reuse these objects.
        self.compiler_stamp = "compiler.txt"
        write_if_changed(folder / self.compiler_stamp, toolchain.version.encode())

    def tool(self, name: str, words: list[str]) -> None:
        self.lines.append(f"{name} = {_command(words)}")

    def add_tools(self) -> None:
        toolchain = self.toolchain
        generated, folders = [*_GENERATED_FLAGS, *toolchain.lazy_collection], toolchain.includes
        # The user's flags, such as -ffast-math, are meant for kernels and not for the runtime.
        runtime = toolchain.cxx("-O3", *toolchain.openmp, *generated, with_options=False)
        self.tool("runtime", toolchain.for_any_project(runtime))
        for_kernels = ("-O3", *toolchain.cuda_macros, *toolchain.openmp)
        self.tool("cxx", toolchain.cxx(*folders, *for_kernels))
        for_ops = ("-O2", *toolchain.cuda_macros, *generated)
        # A header may hold a whole kernel, which must keep its assertions.
        for_calls = (*for_kernels, *toolchain.lazy_collection)
        for name, flags in (("op", for_ops), ("calls", for_calls)):
            self.tool(name, toolchain.cxx(*folders, *flags))
            self.tool(f"shared_{name}", toolchain.for_any_project(toolchain.cxx(*flags)))
        if toolchain.cuda:
            self.tool("nvcc", toolchain.nvcc())

    def edge(
        self, rule: str, output: str, sources: list[str], tool: str, more: list[str], after: str
    ) -> None:
        path = self.path_of(sources[0]) if len(sources) == 1 else self.joined(sources)
        others = f" and {len(sources) - 1} more" if len(sources) > 1 else ""
        self.lines += [
            f"build {_escape(output)}: {rule} {_escape(path)} | {self.compiler_stamp} {after}",
            f"  tool = ${tool}",
            f"  more = {_command(more)}",
            f"  shown = {sources[0].replace('$', '$$')}{others}",
        ]

    def path_of(self, source: str) -> str:
        path = os.path.relpath(self.manifest.root / source, self.folder)
        is_reached = (self.folder / path).exists()  # `..` leads elsewhere from a linked folder
        return path if is_reached else str(self.manifest.root / source)

    def joined(self, sources: list[str]) -> str:
        path = f"batches/{_stem(sources)}.cpp"
        lines = [f'#include "{source}"\n' for source in sources]
        write_if_changed(self.folder / path, "".join(lines).encode())
        return path

    def compile(self, sources: list[str], tool: str, more: list[str], after: str = "") -> None:
        """Compile `sources` into one object file."""
        self.objects.append(f"objects/{_stem(sources)}.o")
        self.edge("compile", self.objects[-1], sources, tool, more, after)

    def compile_runtime(self, output: str, more: list[str]) -> str:
        self.edge("compile_shared", output, [self.runtime], "runtime", more, "")
        return output

    def add_generated(self, jobs: int) -> None:
        toolchain = self.toolchain
        folder, sources = self.manifest.generated_dir, self.manifest.sources
        ops = [source for source in sources if source.startswith(f"{folder}/ops/")]
        for source in sorted(set(sources) - {*ops, *self.calls, self.runtime}):
            version = f'-DOPGEN_TORCH_VERSION="{toolchain.torch.version}"'
            self.compile([source], "runtime", [version] if source.endswith("/stamp.cpp") else [])

        more: list[str] = []
        after = ""
        if not toolchain.target.uses_stable_abi:  # whose headers are small
            lines = (f"#include <{header}>\n" for header in _HEADERS_OF_EVERY_OP)
            write_if_changed(self.folder / "precompiled.h", "".join(lines).encode())
            more, after = self.precompile("precompiled.h", "op")
        for batch in plan_batches(self.folder, self.manifest, ops, jobs):
            self.compile(batch, "op", more, after)

    def add_calls(self) -> None:
        """Call this after adding the ops: the linker keeps an inline function's first copy."""
        for source in self.calls:
            if source.endswith(".cu") and self.toolchain.cuda:
                self.compile_calls_with_nvcc(source, "nvcc")
        if for_host := [source for source in self.calls if source.endswith(".cpp")]:
            # Not the user's headers: each new op changes them, and precompiling is slow.
            if self.toolchain.can_precompile:
                self.edge("find_large_headers", "large.h", for_host[:1], "calls", [], "")
            more, after = self.precompile("large.h", "calls")
            for source in for_host:
                self.compile([source], "calls", more, after)

    def compile_calls_with_nvcc(self, source: str, tool: str) -> None:
        # nvcc has no -iquote, which is how the others find `build.headers`.
        self.compile([source], tool, [f"-I{self.manifest.root}"])

    def add_own_files(self) -> None:
        for index, own in enumerate(self.toolchain.own_files):
            self.tool(tool := f"nvcc_{index}", self.toolchain.nvcc(own))
            generated = [source for source in own.sources if source in self.manifest.files]
            for source in generated:
                self.compile_calls_with_nvcc(source, tool)
            self.add_user_sources([one for one in own.sources if one not in generated], tool)

    def precompile(self, header: str, tool: str) -> tuple[list[str], str]:
        """The flags that use a header of the build folder precompiled, and the file they need."""
        if not self.toolchain.can_precompile:
            return [], ""
        self.lines += [
            f"build {header}{HEADER_RECEIPT}: compile_shared {header} | {self.compiler_stamp}",
            f"  tool = $shared_{tool}",
            "  more = -x c++-header",
            f"  shown = {header}",
        ]
        return ["-include", header], header + HEADER_RECEIPT

    def add_user_sources(self, sources: list[str], nvcc: str = "nvcc") -> None:
        for source, headers in missing_declarations(self.manifest, sources).items():
            more = [word for h in headers for word in ("-include", str(self.manifest.root / h))]
            self.compile([source], nvcc if source.endswith(".cu") else "cxx", more)

    def add_links(self) -> None:
        toolchain, folder = self.toolchain, self.manifest.generated_dir
        runtime = self.compile_runtime("objects/runtime.o", [])
        objects = [runtime, *self.objects]
        self.lines += [
            f"build {COMPILED}: phony {' '.join(map(_escape, objects))}",
            f"build objects/source_stamp.o: compile {SOURCE_STAMP}",
            "  tool = $runtime",
            "  description = Recording the sources",
        ]
        self.link(LINKED, [*objects, "objects/source_stamp.o"], toolchain.libraries("torch_python"))
        if (source := self.folder / LIBRARY_SOURCE).is_file():
            runtime = self.compile_runtime("objects/runtime.library.o", ["-DOPGEN_WITHOUT_PYTHON"])
            self.compile(
                [os.path.relpath(source, self.manifest.root)],
                "runtime",
                [f"-I{self.manifest.root / folder}", "-DAT_PER_OPERATOR_HEADERS"],
            )
            name = f"-Wl,-soname,lib{self.manifest.namespace}.so"
            self.link(LIBRARY, [runtime, *self.objects], [name, *toolchain.libraries()])

    def link(self, output: str, objects: list[str], more: list[str]) -> None:
        self.lines += [
            f"build {output}: link {' '.join(map(_escape, objects))}",
            f"  tool = LC_ALL=C {_command(self.toolchain.compiler + self.toolchain.openmp)}",
            f"  more = {_command(more)}",
        ]
