"""The `opgen` command."""

from __future__ import annotations

import gc
import importlib.util
import json
import sys
from pathlib import Path
from typing import Any

import click

from opgen import __version__
from opgen.build.manifest import BuildError
from opgen.cli import verifying
from opgen.cli.options import FILE, FOLDER, abi_option, spec_argument
from opgen.cli.scaffold import initialize
from opgen.cli.summary import summarize
from opgen.project import steps
from opgen.project.torch_names import verify_calls
from opgen.spec import keys
from opgen.spec.analysis.project import load_project
from opgen.spec.diagnostics import InvalidProject


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InvalidProject as error:
            click.echo(str(error), err=True)
        except BrokenPipeError:
            raise
        except ModuleNotFoundError as error:
            click.echo(f"opgen: error: this command needs {error.name}. Install it.", err=True)
        except (BuildError, OSError) as error:
            click.echo(f"opgen: error: {error}", err=True)
        sys.exit(1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="opgen")
@click.pass_context
def main(context: click.Context) -> None:
    """Generate complete PyTorch operators from one YAML entry and a kernel."""
    # The model is large and lives to the end, so looking for garbage in it is wasted time.
    if context.invoked_subcommand != "record":  # which runs the user's program
        gc.set_threshold(100_000)


@main.command()
@spec_argument
@abi_option
@click.option("--check", is_flag=True, help="Write nothing; exit 1 if generated files are stale.")
@click.option("--force", is_flag=True, help="Overwrite the files of a newer opgen.")
@click.option("--verify-calls", "verifies", is_flag=True, hidden=True)  # for the build backend
@click.option("--if-stale", is_flag=True, hidden=True)  # for a build from an sdist
def generate(
    spec: Path, abi: str | None, check: bool, force: bool, verifies: bool, if_stale: bool
) -> None:
    """Write the generated files, and a stub for each missing kernel."""
    if if_stale and steps.has_current_output(spec, abi):
        return
    if verifies and importlib.util.find_spec("torch"):
        verify_calls(load_project(spec, abi), spec)
    changes = steps.stale_files(spec, abi) if check else steps.generate(spec, abi, force)
    if not changes:
        click.echo("up to date")
    elif check:
        states = {"stale": changes.written, "missing": changes.created, "orphan": changes.removed}
        for state, paths in states.items():
            for path in paths:
                click.echo(f"{state}: {path}")
        raise BuildError(f"the generated files are stale. Run `opgen generate {spec}`.")
    else:
        for path in changes.created:
            click.echo(f"created {path}")
        click.echo(
            f"generated files: {len(changes.written)} written, {len(changes.removed)} removed"
        )


@main.command()
@spec_argument
@abi_option
@click.option(
    "--against",
    metavar="OLD",
    help="Compare with an earlier ops.yaml or a git ref; exit 1 if a change breaks callers.",
)
def check(spec: Path, abi: str | None, against: str | None) -> None:
    """Validate the file, and show what each op has and lacks."""
    project = steps.load(spec, abi)
    if against is None:
        click.echo(summarize(project, steps.root_of(spec)))
        return
    from opgen.compatibility.change import report
    from opgen.compatibility.compare import compare
    from opgen.compatibility.earlier import load_earlier

    changes = compare(load_earlier(against, spec), project)
    click.echo(report(changes, against))
    sys.exit(1 if any(change.is_breaking for change in changes) else 0)


@main.command()
@spec_argument
@abi_option
@click.option("--library", is_flag=True, help="Also write build/lib<namespace>.so, for libtorch.")
def build(spec: Path, abi: str | None, library: bool) -> None:
    """Generate, then compile in place, so that the package is importable."""
    root = steps.root_of(spec)
    click.echo(f"opgen: {steps.build(spec, abi).relative_to(root)} is up to date")
    if library:
        click.echo(f"opgen: {steps.build_library(spec, abi).relative_to(root)} is up to date")


main.add_command(verifying.test)
main.add_command(verifying.bench)


@main.command()
@click.argument("folder", metavar="DIR", type=FOLDER)
@click.option("--python", "is_python", is_flag=True, help="A Python kernel, and no compiler.")
@click.option("--vendor", is_flag=True, help="Commit the generated files, so builds need no opgen.")
def init(folder: Path, is_python: bool, vendor: bool) -> None:
    """Start a project with one working op, or add an ops.yaml to an existing repository."""
    click.echo(initialize(folder, is_python, vendor))


@main.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--of",
    "targets",
    multiple=True,
    required=True,
    metavar="NAME",
    help="A module, torch.ops.NS, or MODULE:torch.ops.NS. It may be repeated.",
)
@click.option(
    "-o", "--output", "folder", default="calls", metavar="DIR", type=FOLDER, show_default=True
)
@click.option(
    "--limit",
    type=click.FloatRange(0, 1e6, min_open=True),
    default=1.0,
    metavar="GB",
    help="The most that the folder may take. The default is 1.",
)
@click.option("-m", "is_module", is_flag=True, help="Run PROGRAM as `python -m` does.")
@click.argument("command", metavar="PROGRAM [ARGS]...", nargs=-1, required=True)
def record(
    targets: tuple[str, ...], folder: Path, limit: float, is_module: bool, command: tuple[str, ...]
) -> None:
    """Run a Python program, and keep a varied set of its calls to a library."""
    from opgen.recording import program

    sys.exit(program.record(targets, folder, limit * 1e9, command, is_module))


@main.command("import")
@click.argument("module")
@click.option("--namespace", help="The NS of torch.ops.NS. Default: the file's, or the package.")
@click.option("--pybind", "is_pybind", is_flag=True, help="Draft MODULE's pybind11 functions.")
@click.option("--op", "patterns", multiple=True, metavar="NAME", help="Only this op. Globs work.")
@click.option("--calls", metavar="DIR", type=FOLDER, help="Draft the rules from recorded calls.")
@click.option("--existing", "is_existing", is_flag=True, help="Draft entries that move nothing.")
@click.option(
    "--into",
    metavar="ops.yaml",
    type=FILE,
    help="Add the ops that this file lacks to it, in place of printing.",
)
def import_(into: Path | None, **asked: Any) -> None:
    """Print an ops.yaml drafted from MODULE's ops or functions."""
    from opgen.importing.draft import add_to, draft
    from opgen.importing.entries import Request

    request = Request(**asked)
    if into:
        click.echo(add_to(into, request))
    else:
        click.echo(draft(request), nl=False)


@main.command()
def schema() -> None:
    """Print the JSON Schema of ops.yaml, for editors."""
    click.echo(json.dumps(keys.json_schema(), indent=2))
