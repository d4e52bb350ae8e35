"""What every way of building a project must know. Projects carry a copy."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

BOOTSTRAP = "opgen_build.py"  # beside ops.yaml, where the generated files are not committed

# The stems differ, since setuptools names an object file by its source's stem.
HOST_CALLS = "host_calls.cpp"
CUDA_CALLS = "calls.cu"
INSTANCES = "instances"  # the folder of the calls that have a file each

# A file in the build folder, and the marks round the checksums that it puts into the binary.
SOURCE_STAMP = "source_stamp.cpp"
SOURCES_START, SOURCES_END = "<opgen-sources>", "</opgen-sources>"

# MSVC reads UTF-8, and takes more than 65,535 sections, only if it is told to.
MSVC_FLAGS = ("/Zc:__cplusplus", "/utf-8", "/bigobj")


@dataclass(frozen=True)
class KernelBuild:
    """A CUDA kernel whose files are compiled apart. A build that has it defines `macro`."""

    label: str
    macro: str
    archs: Sequence[str]
    nvcc_flags: Sequence[str]
    sources: Sequence[str]  # patterns
    generated: Sequence[str]


def include_dirs(listed: Iterable[str], has_headers: bool) -> list[str]:
    """The project's folder is left out if it can be: a file such as VERSION hides <version>."""
    return [*(["."] if has_headers else []), "csrc", *listed]
