"""Runs each op's checks in a process of its own, so that a crash fails only its row."""

from __future__ import annotations

import multiprocessing
import os
import signal
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

import torch

from opgen.analysis.project import load_project
from opgen.build.manifest import BuildError
from opgen.commands import root_of
from opgen.conformance.checks import CHECKS, run_check
from opgen.conformance.outcome import Outcome, Selection, Status
from opgen.conformance.subject import Subject, import_package
from opgen.diagnostics import suggest
from opgen.model.project import Project

Row = dict[str, Outcome]  # by check


def selected(project: Project, selection: Selection) -> tuple[list[str], list[str]]:
    """The names of the ops and of the checks."""
    ops = [op.schema.full_name for op in project.ops]
    for what, wanted, known in (("op", selection.ops, ops), ("check", selection.checks, CHECKS)):
        for name in wanted:
            if name not in known:
                raise BuildError(f"there is no {what} '{name}'; {suggest(name, known)}")
    return list(selection.ops or ops), list(selection.checks or CHECKS)


def load_subject(spec: Path, project: Project, name: str) -> Subject:
    op = next(op for op in project.ops if op.schema.full_name == name)
    return Subject(op, root_of(spec), import_package(project, root_of(spec)))


@dataclass(frozen=True)
class Runner:
    spec: Path
    selection: Selection
    timeout: float

    def rows(self, ops: list[str], checks: list[str], jobs: int) -> Iterator[tuple[str, Row]]:
        # Workers fork from a server that has imported torch, but has run nothing.
        # Importing Inductor asks for a GPU, which must not start CUDA before the fork.
        os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
        multiprocessing.set_forkserver_preload([__name__, "torch._inductor.compile_fx"])
        pool = ThreadPoolExecutor(jobs)
        try:
            yield from zip(ops, pool.map(lambda op: self._row(op, checks), ops), strict=True)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            for worker in multiprocessing.active_children():
                worker.kill()

    def _row(self, op: str, checks: list[str]) -> Row:
        row: Row = {}
        while len(row) < len(checks):
            self._run_worker(op, checks[len(row) :], row)
            if "runs" in row and row["runs"].status is Status.FAILED:
                skipped = Outcome(Status.SKIPPED, "the op doesn't run")
                return {check: row[check] if check == "runs" else skipped for check in checks}
        return row

    def _run_worker(self, op: str, checks: list[str], row: Row) -> None:
        """Fill in the row until a check fails, after which the process can't be trusted."""
        context = multiprocessing.get_context("forkserver")
        receiver, sender = context.Pipe(duplex=False)
        worker = context.Process(target=self._work, args=(op, checks, sender))
        worker.start()
        sender.close()
        try:
            for check in checks:
                if not receiver.poll(self.timeout):
                    row[check] = Outcome(Status.FAILED, f"no answer in {self.timeout:g} s")
                    return
                try:
                    answer = receiver.recv()
                except EOFError:
                    worker.join()
                    answer = Outcome(Status.FAILED, f"the process {_ending(worker.exitcode or 0)}")
                if isinstance(answer, BuildError):
                    raise answer
                row[check] = answer
                if answer.status is Status.FAILED:
                    return
        finally:
            worker.kill()
            worker.join()
            receiver.close()

    def _work(self, op: str, checks: list[str], sender: Connection) -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.dup2(2, 1)  # what a kernel prints must not break up the table
        torch._inductor.config.compile_threads = 1
        try:
            subject = load_subject(self.spec, load_project(self.spec), op)
            abi = subject.generated._ops.library.origin.abi
            if self.selection.abi not in (None, abi):
                raise BuildError(
                    f"the build is {abi}. Run `opgen build --abi {self.selection.abi}`."
                )
        except BuildError as error:
            sender.send(error)
            return
        for check in checks:
            sender.send(run_check(subject, check, self.selection))


def _ending(code: int) -> str:
    return f"crashed with {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
