"""`opgen record`: runs a program in this process, as `python` would, and says what was kept."""

from __future__ import annotations

import atexit
import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from opgen.build.manifest import BuildError
from opgen.recording.call import counted
from opgen.recording.private.main import run_as_main
from opgen.recording.recorder import Recorder
from opgen.recording.targets import record_calls_of
from opgen.recording.writer import Writer, check_can_hold_calls

_OWN_FRAMES = (__name__, run_as_main.__module__, "runpy")
_NOTHING = "no call was recorded"
_HINTS = (
    "Check --of: the ops of a library are torch.ops.NAMESPACE. Calls in other processes are not"
    " seen, such as in those of pytest's -n"
)


def record(
    targets: Sequence[str], folder: Path, limit: float, command: Sequence[str], is_module: bool
) -> int:
    """The program's exit status. The recording ends with the process, after its threads."""
    if not limit > 0:
        raise BuildError("--limit must be a positive number of GB")
    check_can_hold_calls(folder)
    if not is_module and not Path(command[0]).is_file():
        raise BuildError(
            f"there is no script {command[0]}. Name one, or -m MODULE, as after `python`"
        )
    sys.argv = list(command)
    sys.path[0] = os.getcwd() if is_module else str(Path(command[0]).resolve().parent)
    recorder = Recorder(Writer(folder, limit))
    if recorder.writer.room <= 0:
        raise BuildError(f"{folder} has no room within --limit {limit / 1e9:g}. Raise the limit.")
    with ExitStack() as stack:
        for target in dict.fromkeys(targets):
            record_calls_of(target, recorder, stack)
        ending = _Ending(recorder, folder, stack.pop_all())
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: setattr(recorder, "is_on", False))
    atexit.register(ending)
    ending.status = _run(command[0], is_module)
    return ending.status


@dataclass
class _Ending:
    recorder: Recorder
    folder: Path
    interceptions: ExitStack  # which are never removed, since a daemon thread may be in an op
    status: int = 0

    def __call__(self) -> None:
        recorder, lines = self.recorder, self.recorder.writer.lines
        if not recorder.is_on:  # in a fork
            return
        try:
            recorder.stop()
        except OSError as error:
            print(f"opgen: the counts of the last calls are lost: {error}", file=sys.stderr)
        hints = "" if self.status or recorder.seen else f". {_HINTS}"
        last = f"recorded in {self.folder}" if lines else f"error: {_NOTHING}{hints}"
        sys.stdout.flush()
        print(
            *(f"opgen: {one}" for one in (*_summary(recorder), last)),
            sep="\n",
            file=sys.stderr,
            flush=True,
        )
        if not lines and not self.status:
            os._exit(1)  # it is too late for another way to fail


def _run(program: str, is_module: bool) -> int:
    try:
        run_as_main(program, is_module)
    except SystemExit as end:
        if end.code is None or isinstance(end.code, int):
            return end.code or 0
        print(end.code, file=sys.stderr)
        return 1
    except BaseException as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__") in _OWN_FRAMES:
            frames = frames.tb_next
        traceback.print_exception(error.with_traceback(frames))
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    return 0


def _summary(recorder: Recorder) -> Iterator[str]:
    for name, count in sorted(recorder.seen.items()):
        kept = recorder.functions[name]
        seen = f"{counted(count, 'call')} of {counted(len(kept.lines), 'shape')}"
        yield f"{name}: {seen}; kept the values of {kept.with_values}"
    for name, reason, count in recorder.writer.left_out:
        yield f"{name}: left out {counted(count, 'call')}: {reason}"
