"""The command line, in this process, which is quicker where no compiler is involved.

It also lets all runs of `opgen test` share the server that workers fork from, which takes seconds
to start. That server keeps its first environment, so a test that sets a variable needs `opgen`.
"""

import contextlib
from unittest import SkipTest

from click.testing import CliRunner

from opgen.cli import main


def invoke(folder, *arguments, code=0):
    with contextlib.chdir(folder):
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def outcomes(spec, op, **narrowing):
    """By check: "ok", or why it didn't run. A failure raises."""
    from opgen.testing import cases  # which imports torch

    found = {}
    for case in cases(spec, ops=[op], **narrowing):
        try:
            found[case.check] = case.run() or "ok"
        except SkipTest as reason:
            found[case.check] = str(reason)
    return found
