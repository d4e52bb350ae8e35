"""What several commands take."""

from pathlib import Path

import click

from opgen.spec import keys

FILE = click.Path(path_type=Path, dir_okay=False)
FOLDER = click.Path(path_type=Path, file_okay=False)
spec_argument = click.argument(
    "spec",
    metavar="[ops.yaml]",
    default="ops.yaml",
    type=click.Path(path_type=Path),
    callback=lambda _context, _name, path: path / "ops.yaml" if path.is_dir() else path,
)
abi_option = click.option(
    "--abi",
    type=click.Choice(keys.ABIS, case_sensitive=False),
    envvar="OPGEN_ABI",
    help="Override the file's `abi`. OPGEN_ABI does the same.",
)
