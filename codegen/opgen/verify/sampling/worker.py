"""Runs work on one op in a process of its own, so that a crash or a hang loses only that."""

from __future__ import annotations

import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from opgen.build.manifest import BuildError
from opgen.model.project import Project
from opgen.project.steps import root_of
from opgen.spec.analysis.project import load_project
from opgen.verify.private.compiler import compile_in_this_process, silence_vmap_fallback
from opgen.verify.sampling.existing import existing_subject
from opgen.verify.sampling.selection import Unit
from opgen.verify.sampling.subject import Subject, import_package

Task = Callable[[Subject], Iterable[Any]]


class WorkerLost(Exception):
    def __init__(self, message: str, arguments: str) -> None:
        super().__init__(message)
        self.arguments = arguments  # of the last call that it announced


@dataclass(frozen=True)
class _Announcement:
    text: str


def load_subject(spec: Path, project: Project, name: str, kernel: str = "") -> Subject:
    op = next(op for op in project.entries if op.schema.full_name == name)
    if op.is_existing:
        return existing_subject(project, op, root_of(spec))
    return Subject(op, root_of(spec), import_package(project, root_of(spec)), kernel=kernel)


def stop_workers() -> None:
    for worker in multiprocessing.active_children():
        worker.kill()


@dataclass(frozen=True)
class Workers:
    spec: Path
    abi: str | None  # that the build must have
    timeout: float  # for each answer

    def answers(self, unit: Unit, task: Task) -> Generator[Any, None, None]:
        """What the task yields. The process ends when this generator does."""
        if sys.platform == "win32":
            context = multiprocessing.get_context("spawn")
        else:
            context = multiprocessing.get_context("forkserver")
        receiver, sender = context.Pipe(duplex=False)
        worker = context.Process(
            target=self._work, args=(unit.op.schema.full_name, unit.kernel, task, sender)
        )
        worker.start()
        sender.close()
        try:
            while (answer := self._receive(receiver, worker)) is not None:
                yield answer
        finally:
            worker.kill()
            worker.join()
            receiver.close()

    def _receive(self, receiver: Connection, worker: BaseProcess) -> Any:
        announced_at, arguments, calls = time.monotonic(), "", 0
        deadline = announced_at + self.timeout
        while (left := deadline - time.monotonic()) > 0 and receiver.poll(left):
            try:
                answer = receiver.recv()
            except (EOFError, BrokenPipeError):
                worker.join()
                assert worker.exitcode is not None
                raise WorkerLost(f"the process {_ending(worker.exitcode)}", arguments) from None
            if isinstance(answer, BuildError):
                raise answer
            if not isinstance(answer, _Announcement):
                return answer
            announced_at, arguments = time.monotonic(), answer.text
            calls += 1
        message = f"no answer in {self.timeout:g} s"
        waited = time.monotonic() - announced_at
        if calls > 1 and waited < self.timeout / 10:  # the last call is not what took the time
            message += f", of which the last of {calls} calls had {waited:.1f} s"
            message += ". If the op is only slow, raise --timeout, or cap its sizes in `test.most`"
        raise WorkerLost(message, arguments)

    def _work(self, op: str, kernel: str, task: Task, sender: Connection) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # or Ctrl-C would pass for a kernel's crash
        os.dup2(2, 1)  # what a kernel prints must not break up the table
        compile_in_this_process()
        silence_vmap_fallback()
        try:
            subject = load_subject(self.spec, load_project(self.spec), op, kernel)
            abi = self.abi if subject.op.is_existing else subject.library.origin.abi
            if self.abi not in (None, abi):
                raise BuildError(f"the build is {abi}. Run `opgen build --abi {self.abi}`.")
        except BuildError as error:
            sender.send(error)
            return
        subject.log.on_sample = lambda what: sender.send(_Announcement(str(what)))
        for answer in task(subject):
            sender.send(answer)
        sender.send(None)


def _ending(code: int) -> str:
    return f"crashed with {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
