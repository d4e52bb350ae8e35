"""`opgen record`: runs a program in this process, as `python` would, and says what was kept."""

from __future__ import annotations

import os
import runpy
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from opgen.build.manifest import BuildError
from opgen.recording.call import counted
from opgen.recording.recorder import Recorder
from opgen.recording.targets import record_calls_of
from opgen.recording.writer import Writer, check_can_hold_calls

_NOTHING = (
    "no call was recorded. Only the program's own process is, so turn off its workers,"
    " such as those of pytest's -n"
)


def record(
    targets: Sequence[str], folder: Path, limit: float, command: Sequence[str], is_module: bool
) -> int:
    """The program's exit status, or 1 if it passed without a call."""
    if not limit > 0:
        raise BuildError("--limit must be a positive number of GB")
    check_can_hold_calls(folder)
    if not is_module and not Path(command[0]).exists():
        raise BuildError(f"there is no script {command[0]}. For a module, write -m {command[0]}")
    sys.argv = list(command)
    sys.path[0] = os.getcwd() if is_module else str(Path(command[0]).resolve().parent)
    recorder, process = Recorder(Writer(folder, limit)), os.getpid()
    if recorder.writer.room <= 0:
        raise BuildError(f"{folder} has no room within --limit {limit / 1e9:g}. Raise the limit.")
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: setattr(recorder, "is_on", False))
    with ExitStack() as stack:
        for target in dict.fromkeys(targets):
            record_calls_of(target, recorder, stack)
        status = _run(command[0], is_module)
        stack.pop_all()  # the program's other threads may still be inside an op
    if os.getpid() != process:
        return status
    try:
        recorder.stop()
    finally:
        print("\n".join(_summary(recorder, folder)), file=sys.stderr)
    return status or int(not recorder.writer.lines)


def _run(program: str, is_module: bool) -> int:
    try:
        if is_module:
            runpy.run_module(program, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(program, run_name="__main__")
    except SystemExit as end:
        if end.code is None or isinstance(end.code, int):
            return end.code or 0
        print(end.code, file=sys.stderr)
        return 1
    except BaseException as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals["__name__"] in (__name__, runpy.__name__):
            frames = frames.tb_next
        traceback.print_exception(error.with_traceback(frames))
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    return 0


def _summary(recorder: Recorder, folder: Path) -> Iterator[str]:
    for name, count in sorted(recorder.seen.items()):
        kept = recorder.functions[name]
        seen = f"{counted(count, 'call')} of {counted(len(kept.lines), 'shape')}"
        yield f"opgen: {name}: {seen}; kept the values of {kept.with_values}"
    for name, reason, count in recorder.writer.left_out:
        yield f"opgen: {name}: left out {counted(count, 'call')}: {reason}"
    yield f"opgen: recorded in {folder}" if recorder.writer.lines else f"opgen: error: {_NOTHING}"
