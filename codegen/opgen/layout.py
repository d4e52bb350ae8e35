"""Where things are in a project. Projects carry a copy."""

GENERATED = "csrc/generated"
MANIFEST = f"{GENERATED}/manifest.json"
BINARY = "_opgen_C"
BUILD_FOLDER = "build/opgen"
BUILD_RECORD = f"{BUILD_FOLDER}/inputs.json"  # the files that the binary was compiled from
