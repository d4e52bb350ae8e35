"""The CPU time of a build, beside that of one file that includes torch/extension.h."""

from __future__ import annotations

import os
import shlex
import statistics
import sysconfig
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from torch.utils.cpp_extension import include_paths

from benchmarks.projects import ENTRY, opgen, run, write_spec
from benchmarks.tables import print_header, print_row
from opgen.verify.bench.timing import duration

_SIGNATURE = "(at::Tensor out, at::Tensor x, at::Tensor y, int n)"
_KERNEL_OF_A_HEADER = f"""#include <ATen/core/Tensor.h>
void mul{_SIGNATURE} {{ out.copy_(x).mul_(y); }}
"""


@contextmanager
def _with_an_empty_cache() -> Iterator[Path]:
    with (
        tempfile.TemporaryDirectory() as scratch,
        mock.patch.dict(os.environ, CCACHE_DISABLE="1", OPGEN_CACHE_DIR=f"{scratch}/cache"),
    ):
        yield Path(scratch)


def _write_with_shared_kernels(folder: Path, count: int, more: int) -> None:
    """`count` ops that call the first one's kernel, which is quicker to set up; then `more`."""
    write_spec(folder, count + more)
    first, *rest = (folder / "ops.yaml").read_text().split("[CPU]")
    kernels = ["[CPU]", *["{CPU: bench::cpu::mul0}"] * (count - 1), *["[CPU]"] * more]
    (folder / "ops.yaml").write_text(first + "".join(map(str.__add__, kernels, rest)))


def _compile_peer(folder: Path) -> float:
    (folder / "peer.cpp").write_text("#include <torch/extension.h>\n")
    includes = [f"-I{path}" for path in (*include_paths(), sysconfig.get_path("include"))]
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    return run(folder, *compiler, "-std=c++20", "-O2", "-c", "peer.cpp", *includes)


def _print_beside_peer(title: object, peer: float, times: list[float]) -> None:
    cells = (cell for one in times for cell in (duration(one), f"{one / peer:.2f}"))
    print_row(title, duration(peer), *cells)


def first_builds(_device: str) -> None:
    columns = ("", "torch/extension.h", "empty cache", "ratio", "second project", "ratio")
    print_header("`opgen init`, then `opgen build`", *columns)
    turns = []
    for _ in range(3):
        with _with_an_empty_cache() as folder:
            times = [_compile_peer(folder)]
            for name in ("first", "second"):
                times.append(opgen(folder, "init", name) + opgen(folder, "build", name))
            turns.append(times)
    peer, *ours = map(statistics.median, zip(*turns, strict=True))
    _print_beside_peer("one op", peer, ours)


def rebuilds(_device: str) -> None:
    columns = ("ops", "torch/extension.h", "edit a kernel", "ratio", "add an op", "ratio")
    print_header("`opgen build` after a change", *columns)
    with _with_an_empty_cache() as folder:
        for count in (10, 100):
            for stub in folder.glob("csrc/cpu/mul[1-9]*.cpp"):
                stub.unlink()
            _write_with_shared_kernels(folder, count, 0)
            opgen(folder, "build")
            turns = []
            for turn in range(1, 4):
                whole = _compile_peer(folder)
                with (folder / "csrc/cpu/mul0.cpp").open("a") as kernel:
                    kernel.write(f"int edit_{count}_{turn};\n")
                edit = opgen(folder, "build")
                _write_with_shared_kernels(folder, count, turn)
                turns.append((whole, edit, opgen(folder, "build")))
            whole, *ours = map(statistics.median, zip(*turns, strict=True))
            _print_beside_peer(count, whole, ours)


def with_headers(_device: str) -> None:
    columns = ("ops", "torch/extension.h", "first build", "ratio", "add an op", "ratio")
    print_header("`opgen build` with `build.headers`", *columns)
    with _with_an_empty_cache() as folder:
        (folder / "csrc").mkdir()
        (folder / "csrc/kernels.cpp").write_text(_KERNEL_OF_A_HEADER)
        times = []
        # Each new op is declared in the header too, so nothing that includes it can be reused.
        for count in (40, 41):
            names = [f"mul{index}" for index in range(count)]
            lines = (f"inline void {name}{_SIGNATURE} {{ mul(out, x, y, n); }}" for name in names)
            header = "\n".join(["#include <torch/extension.h>", f"void mul{_SIGNATURE};", *lines])
            (folder / "kernels.h").write_text(header)
            calls = (f"dispatch:\n      CPU: {name}(out, x, y, x.numel())" for name in names)
            entries = (
                ENTRY.format(name=name).replace("dispatch: [CPU]", call)
                for name, call in zip(names, calls, strict=True)
            )
            head = "namespace: headers\nbuild: {headers: [kernels.h]}\nops:"
            (folder / "ops.yaml").write_text(head + "".join(entries))
            times.append(opgen(folder, "build"))
        _print_beside_peer(40, _compile_peer(folder), times)
