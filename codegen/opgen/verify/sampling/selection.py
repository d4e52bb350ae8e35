"""Which ops, devices and dtypes a command is narrowed to."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from opgen.build.manifest import BuildError
from opgen.model.project import Op, Project
from opgen.recording.reader import Recorded
from opgen.spec.diagnostics import suggest
from opgen.verify.sampling.devices import obstacle
from opgen.verify.sampling.sampler import listed_dtypes
from opgen.verify.sampling.subject import Subject


def known_names(what: str, wanted: Sequence[str], known: Iterable[str]) -> list[str]:
    """Check the wanted names, and return them, or all known names if none is wanted."""
    known = list(known)
    for name in wanted:
        if name not in known:
            raise BuildError(f"there is no {what} '{name}'; {suggest(name, known)}")
    return list(dict.fromkeys(wanted or known))


def label_of(op: str, kernel: str) -> str:
    return f"{op}[{kernel}]" if kernel else op


@dataclass(frozen=True)
class Unit:
    """What a report has a row for: an op, or one kernel of its lists."""

    op: Op
    kernel: str = ""
    calls: Sequence[Recorded] = field(default=(), compare=False, repr=False)  # with --calls

    def __str__(self) -> str:
        return label_of(self.op.schema.full_name, self.kernel)


@dataclass(frozen=True)
class Selection:
    """The ops, kernels, devices and dtypes to run. An empty tuple selects all."""

    ops: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    seed: int = 0
    kernels: tuple[str, ...] = ()
    abi: str | None = None  # that the build must have
    is_quick: bool = False
    memory: float | None = None  # the GB that `offsets` may fill
    calls: Path | None = None  # a recording

    @property
    def flags(self) -> list[str]:
        given = {"--device": self.devices, "--dtype": self.dtypes}
        return [word for flag, names in given.items() for name in names for word in (flag, name)]

    def ops_of(self, project: Project) -> list[Op]:
        by_name = {op.schema.full_name: op for op in project.entries}
        return [by_name[name] for name in known_names("op", self.ops, by_name)]

    def units_of(self, project: Project) -> list[Unit]:
        units = [Unit(op, name) for op in self.ops_of(project) for name in op.kernel_names or [""]]
        known_names(
            "kernel", self.kernels, dict.fromkeys(one.kernel for one in units if one.kernel)
        )
        return [unit for unit in units if not self.kernels or unit.kernel in self.kernels]

    def devices_of(self, subject: Subject) -> tuple[list[str], str]:
        """Return the selected devices that can run the op here, and the reason if none can."""
        wanted = [d for d in subject.op.devices if not self.devices or d.type in self.devices]
        wanted = [d for d in wanted if not subject.kernel or subject.listed_kernel(d.type)]
        obstacles = {device.type: obstacle(subject, device) for device in wanted}
        if usable := [device for device, reason in obstacles.items() if not reason]:
            return usable, ""
        first = next(iter(obstacles.values()), "")
        return [], first if subject.kernel else obstacles.get("cuda") or first

    def dtypes_of(self, op: Op, usual: list[str]) -> list[str]:
        if not self.dtypes:
            return usual
        return [name for name in self.dtypes if not op.rules.dtypes or name in listed_dtypes(op)]
