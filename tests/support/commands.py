"""The command line, in this process, which is quicker where no compiler is involved."""

import contextlib

from click.testing import CliRunner

from opgen.cli import main


def invoke(folder, *arguments, code=0):
    with contextlib.chdir(folder):
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output
