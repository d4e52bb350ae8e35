"""Where things are in a project, unless its ops.yaml says otherwise. Projects carry a copy."""

GENERATED = "csrc/generated"
PYTHON = "python"
MANIFEST = "manifest.json"  # in the generated folder
HEADER_KEYS = ("headers", "cuda_headers")  # of `build`
BINARY = "_opgen_C"
BUILD_FOLDER = "build/opgen"  # with a folder for each package
UNFINISHED = ".opgen-unfinished"  # in the generated folder, while it is being written
