"""What every way of building a project must know. Projects carry a copy."""

from collections.abc import Iterable

BOOTSTRAP = "opgen_build.py"  # beside ops.yaml, where the generated files are not committed

# The stems differ, since setuptools names an object file by its source's stem.
HOST_CALLS = "host_calls.cpp"
CUDA_CALLS = "calls.cu"

# In the build folder, for a project's own build: its sources' checksums, and a source to match.
OWN_BUILD_RECORD = "own_inputs.json"
OWN_BUILD_STAMP = "own_inputs.cpp"

# MSVC reads UTF-8, and takes more than 65,535 sections, only if it is told to.
MSVC_FLAGS = ("/Zc:__cplusplus", "/utf-8", "/bigobj")


def include_dirs(listed: Iterable[str], has_headers: bool) -> list[str]:
    """The project's folder is left out if it can be: a file such as VERSION hides <version>."""
    return [*(["."] if has_headers else []), "csrc", *listed]
