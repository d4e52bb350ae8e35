import click
import torch

from benchmarks import (
    builds,
    calls,
    checking,
    choosing,
    derivatives,
    imports,
    kernels,
    layer,
    loading,
    real_calls,
    training,
)

SECTIONS = {
    "calls": calls.calls,
    "python-calls": calls.python_calls,
    "writes": derivatives.writes,
    "derived": derivatives.derived,
    "choosing": choosing.choosing,
    "training": training.training,
    "builds": builds.first_builds,
    "rebuilds": builds.rebuilds,
    "headers": builds.with_headers,
    "generation": layer.generation,
    "loading": loading.loading,
    "imports": imports.imports,
    "checking": checking.checking,
    "watching": real_calls.watching,
    "recording": real_calls.recording,
    "kernels": kernels.standard,
    "variants": kernels.variants,
    "memory": kernels.memory,
    "openvino": kernels.openvino,
}
# `calls` has all the rows of `python-calls`.
_BY_DEFAULT = [name for name in SECTIONS if name != "python-calls"]


@click.command()
@click.argument("sections", nargs=-1, type=click.Choice(list(SECTIONS)))
@click.option("--device", type=click.Choice(["cpu", "cuda"]), default="cpu")
def main(sections: tuple[str, ...], device: str) -> None:
    """Measure each row beside its peer, and print Markdown tables."""
    if device == "cuda" and not torch.cuda.is_available():
        raise click.ClickException("there is no GPU")
    torch.set_num_threads(2)
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads, {device}")
    for name in sections or _BY_DEFAULT:
        if device == "cpu" or sections or SECTIONS[name].__module__ == kernels.__name__:
            SECTIONS[name](device)


if __name__ == "__main__":
    main()
