"""Recordings that are made in this process."""

from contextlib import contextmanager
from functools import partial

from opgen.recording.recorder import Recorder
from opgen.recording.writer import Writer


@contextmanager
def recording(folder, limit=1e9, module="old"):
    """Gives a function that makes a call and records it, as one of that module."""
    recorder = Recorder(Writer(folder, limit))

    def call(function, *args, **kwargs):
        run = partial(function, *args, **kwargs)
        return recorder.record(f"{module}:{function.__name__}", run, args, kwargs)

    yield call
    recorder.stop()
