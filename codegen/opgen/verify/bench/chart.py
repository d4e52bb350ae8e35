"""A plot of time against size."""

from __future__ import annotations

import importlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from opgen.build.manifest import BuildError
from opgen.verify.bench.measure import Row

_STYLES = {"op": "o-", "reference": "s--", "compiled": "^:"}
_Line = list[tuple[int, float]]


class Chart:
    """Whatever would keep it from being saved is raised at once, before anything is timed."""

    def __init__(self, path: Path, sizes: Mapping[str, Sequence[int]]) -> None:
        swept = [name for name, listed in sizes.items() if len(listed) > 1]
        if not swept:
            raise BuildError("--plot needs a dim with several sizes, as in --size N=256,1024,4096")
        self.path, self.dim = path, swept[0]
        self.figure = importlib.import_module("matplotlib.figure").Figure(layout="constrained")
        if path.suffix[1:].lower() not in self.figure.canvas.get_supported_filetypes():
            raise BuildError(f"--plot can't write '{path}'. End its name in .png, .svg or .pdf.")
        path.parent.mkdir(parents=True, exist_ok=True)

    def save(self, rows: Sequence[Row], machine: str) -> None:
        """There is a panel for each op and pass, and a line for each thing that was timed."""
        panels: dict[str, dict[tuple[str, str, str], _Line]] = defaultdict(
            lambda: defaultdict(list)
        )
        for row in (row for row in rows if self.dim in row.sizes):
            others = [f"{name}={size}" for name, size in row.sizes.items() if name != self.dim]
            for rival in _STYLES.keys() & row.seconds.keys():
                name = (row.kernel or "op") if rival == "op" else rival
                case = " ".join([row.device, row.dtype, *others])
                points = panels[f"{row.op} {row.direction}"][case, name, rival]
                points.append((row.sizes[self.dim], row.seconds[rival] * 1e3))
        if not panels:
            raise BuildError(f"nothing that has {self.dim} was timed, so there is no plot")
        self.figure.set_size_inches(7, 3.5 * len(panels))
        self.figure.supxlabel(machine, fontsize="small")
        for place, (title, lines) in enumerate(panels.items(), 1):
            axes = self.figure.add_subplot(len(panels), 1, place)
            kinds = sorted({(case, name) for case, name, rival in lines if rival == "op"})
            for (case, name, rival), points in sorted(lines.items()):
                # A rival has the colour of its op.
                colour = next(
                    i
                    for i, kind in enumerate(kinds)
                    if kind == (case, name) or (rival != "op" and kind[0] == case)
                )
                style = f"C{colour % 10}{_STYLES[rival]}"
                axes.loglog(*zip(*sorted(points), strict=True), style, label=f"{name} {case}")
            sizes = sorted({size for points in lines.values() for size, _ in points})
            axes.set_xticks(sizes, map(str, sizes))
            axes.set_xticks([], minor=True)
            axes.set(title=title, xlabel=self.dim, ylabel="time (ms)")
            axes.legend(fontsize="small")
        self.figure.savefig(self.path)
