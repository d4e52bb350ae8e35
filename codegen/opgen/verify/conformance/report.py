"""Runs `opgen test`: prints each failure as it is found, and then what all the checks came to."""

from __future__ import annotations

import itertools
import re
import shutil
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import click

from opgen.build.files import write_atomically
from opgen.build.manifest import BuildError
from opgen.build.programs import core_count
from opgen.spec.analysis.project import load_project
from opgen.verify.conformance.checks import check_names
from opgen.verify.conformance.findings import Findings
from opgen.verify.conformance.outcome import Status
from opgen.verify.conformance.runner import Result, Runner
from opgen.verify.sampling.recorded import selected_units
from opgen.verify.sampling.selection import Selection
from opgen.verify.sampling.worker import Workers

_INTERRUPTED = 130  # the exit status, as a shell has it


@dataclass(frozen=True)
class Outputs:
    as_json: bool = False
    junit: Path | None = None
    save: Path | None = None  # a folder for scripts

    def prepare(self) -> None:
        """Raise now, since an error at the end would lose the run."""
        if self.junit and self.junit.exists() and self.junit.suffix.lower() != ".xml":
            raise BuildError(
                f"--junit would overwrite {self.junit}. Name a file that ends in .xml."
            )
        for folder in filter(None, [self.save, self.junit and self.junit.parent]):
            folder.mkdir(parents=True, exist_ok=True)


def run_and_report(
    spec: Path,
    selection: Selection,
    checks: Sequence[str],
    jobs: int | None,
    timeout: float,
    outputs: Outputs,
) -> int:
    """The exit status, which is 0 if a check passed and none failed."""
    units, notes = selected_units(load_project(spec), selection)
    names = check_names(checks, has_calls=selection.calls is not None)
    findings = Findings(spec, selection, units, names, notes)
    outputs.prepare()
    workers = Workers(spec, selection.abi, timeout)
    runner = Runner(workers, selection, findings.checks, saves=outputs.save is not None)
    results = runner.results(units, jobs or min(core_count(), 4))
    with (
        suppress(KeyboardInterrupt),
        _terminated_as_by_ctrl_c(),
        closing(results),
        _progress(findings) as show,
    ):
        for result in results:
            saved = _save(outputs.save, result) if outputs.save else None
            findings.add(result, saved)
            if result.outcome.status is Status.FAILED:
                show("")
                click.echo(findings.failure(result, outputs.save is not None), err=outputs.as_json)
            show(findings.progress())
    click.echo(findings.as_json() if outputs.as_json else findings.summary())
    if outputs.junit:
        write_atomically(outputs.junit, findings.as_junit())
    return _INTERRUPTED if findings.missing else int(not findings.is_success)


@contextmanager
def _terminated_as_by_ctrl_c() -> Iterator[None]:
    """A CI job that runs out of time then keeps what it saw."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


@contextmanager
def _progress(findings: Findings) -> Iterator[Callable[[str], None]]:
    """Gives a function that replaces the terminal's last line."""

    def show(line: str) -> None:
        if sys.stderr.isatty():
            width = shutil.get_terminal_size().columns - 1
            click.echo(f"\r{line[:width]:<{width}}\r", nl=False, err=True)

    show(findings.progress())
    try:
        yield show
    finally:
        show("")


def _save(folder: Path, result: Result) -> Path | None:
    """An earlier script may have been edited, so another name is found."""
    stem = re.sub(r"\W+", "_", f"{result.unit}_{result.check}", flags=re.ASCII)
    for number in itertools.count(1) if result.outcome.script else ():
        path = folder / (f"{stem}_{number}.py" if number > 1 else f"{stem}.py")
        with suppress(FileExistsError), path.open("x", encoding="utf-8") as file:
            file.write(result.outcome.script)
            return path
    return None
