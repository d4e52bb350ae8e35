"""`opgen test` and `opgen bench`."""

from __future__ import annotations

import atexit
import gc
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from opgen.cli.options import FILE, FOLDER, abi_option, spec_argument
from opgen.model.devices import DEVICES
from opgen.model.dtypes import DTYPES
from opgen.project.torch_names import verify_calls
from opgen.spec.analysis.project import load_project
from opgen.verify.server import start_server

_DEVICE_TYPES = [device.type for device in DEVICES.values()]


def _narrowing(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that `test` and `bench` share."""
    options = (
        spec_argument,
        abi_option,
        click.option("--op", "ops", multiple=True, metavar="NAME", help="Only this op."),
        click.option(
            "--kernel", "kernels", multiple=True, metavar="NAME", help="Only this kernel of a list."
        ),
        click.option("--device", "devices", multiple=True, type=click.Choice(_DEVICE_TYPES)),
        click.option(
            "--dtype", "dtypes", multiple=True, type=click.Choice(list(DTYPES)), metavar="NAME"
        ),
        click.option(
            "--calls", metavar="DIR", type=FOLDER, help="Use recorded calls, and draw no inputs."
        ),
        click.option("--seed", type=click.IntRange(0, 2**32), default=0, help="Draw other inputs."),
        click.option(
            "--timeout",
            type=click.FloatRange(0, 1e6),
            default=600,
            help="Seconds for a check or row.",
        ),
    )
    for option in reversed(options):
        command = option(command)
    return command


@click.command()
@_narrowing
@click.option("--check", "checks", multiple=True, metavar="NAME", help="Only this check.")
@click.option("--jobs", type=click.IntRange(min=1), help="How many ops to check at once.")
@click.option("--quick", "is_quick", is_flag=True, help="Few small inputs, and no slow checks.")
@click.option(
    "--memory",
    type=click.FloatRange(0, 1e6, min_open=True),
    metavar="GB",
    help="What `offsets` may fill. The default is 1, and on a GPU what is free.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of the table.")
@click.option("--junit", metavar="FILE", type=FILE, help="Also write a JUnit report.")
@click.option(
    "--save",
    metavar="DIR",
    type=FOLDER,
    help="Write each failure there, as a script that needs no opgen.",
)
def test(
    spec: Path,
    checks: tuple[str, ...],
    jobs: int | None,
    timeout: float,
    as_json: bool,
    junit: Path | None,
    save: Path | None,
    **selection: Any,
) -> None:
    """Run the conformance checks on the built ops, and on `existing` functions."""
    verify_calls(load_project(spec, selection["abi"]), spec)  # mostly, before the wait for torch
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # or idle threads would hold up the others
    start_server(will_compile=not selection["is_quick"] and bool(checks or not selection["calls"]))
    from opgen.verify.conformance.report import Outputs, run_and_report
    from opgen.verify.sampling.selection import Selection

    atexit.register(gc.freeze)  # or Python would take half a second to end
    outputs = Outputs(as_json, junit, save)
    sys.exit(run_and_report(spec, Selection(**selection), checks, jobs, timeout, outputs))


def _read_sizes(
    _context: click.Context, _parameter: click.Parameter, given: tuple[str, ...]
) -> dict[str, list[int]]:
    sizes: dict[str, list[int]] = {}
    for text in given:
        name, _, listed = "".join(text.split()).removeprefix("*").partition("=")
        if not name or not all(re.fullmatch(r"[1-9][0-9]{0,11}", n) for n in listed.split(",")):
            raise click.BadParameter(
                f"'{text}' is not like N=8192 or N=256,1024; give one for each dim"
            )
        sizes[name] = list(dict.fromkeys([*sizes.get(name, ()), *map(int, listed.split(","))]))
    return sizes


def _read_arguments(
    _context: click.Context, _parameter: click.Parameter, given: tuple[str, ...]
) -> dict[str, str]:
    arguments = {}
    for text in given:
        name, equals, value = map(str.strip, text.partition("="))
        if not name or not equals:
            raise click.BadParameter(f"'{text}' is not like causal=true")
        if name in arguments:
            raise click.BadParameter(f"{name} is given twice; only --size takes several values")
        arguments[name] = value
    return arguments


@click.command()
@_narrowing
@click.option(
    "--size",
    "sizes",
    multiple=True,
    metavar="N=256,1024",
    callback=_read_sizes,
    help="Set a dim, to one size or to each of several.",
)
@click.option(
    "--arg",
    "arguments",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_read_arguments,
    help="Set an argument.",
)
@click.option("--compile", "compiles", is_flag=True, help="Time the compiled reference too.")
@click.option("--cold", "is_cold", is_flag=True, help="Empty the caches before each call.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, in seconds and bytes.")
@click.option("--plot", metavar="FILE", type=FILE, help="Plot time against size, with matplotlib.")
def bench(
    spec: Path,
    sizes: dict[str, list[int]],
    arguments: dict[str, str],
    compiles: bool,
    is_cold: bool,
    as_json: bool,
    plot: Path | None,
    timeout: float,
    **selection: Any,
) -> None:
    """Time the built ops and `existing` functions, beside their references and a plain copy."""
    if both := sizes.keys() & arguments.keys():
        raise click.UsageError(f"--size and --arg both set {min(both)}")
    if selection["calls"] and (sizes or arguments or plot):
        raise click.UsageError("--calls gives the sizes, so it takes no --size, --arg or --plot")
    verify_calls(load_project(spec, selection["abi"]), spec)
    start_server(will_compile=compiles)
    from opgen.verify.bench.measure import Request
    from opgen.verify.bench.report import run_and_report
    from opgen.verify.sampling.selection import Selection

    request = Request(Selection(**selection), sizes, arguments, compiles, is_cold)
    sys.exit(0 if run_and_report(spec, request, timeout, as_json, plot) else 1)
