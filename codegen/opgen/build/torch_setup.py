"""What a setup.py with `torch.utils.cpp_extension` does.

This runs as a script, so that only its process imports torch. It imports nothing of opgen.
"""

import json
import sys
from pathlib import Path
from typing import Any


def build(request: dict[str, Any]) -> None:
    sys.path.append(request["site"])  # which pip hides from a build
    from setuptools import Distribution
    from torch.utils.cpp_extension import BuildExtension, CppExtension, CUDAExtension

    def extension(arguments: dict[str, Any]) -> Any:
        arguments["define_macros"] = list(map(tuple, arguments["define_macros"]))
        make: Any = CUDAExtension if request["with_gpu"] else CppExtension
        return make(**arguments)

    whole, parts = extension(request["extension"]), list(map(extension, request["parts"]))

    class Build(BuildExtension):
        def build_extension(self, ext: Any) -> None:
            """An extension has one set of flags, so each part is compiled as if it were one."""
            if ext is whole:
                return super().build_extension(ext)
            whole.extra_objects += self.compiler.compile(
                ext.sources,
                output_dir=str(Path(self.build_temp, f"part{parts.index(ext)}")),
                macros=[*ext.define_macros, *((name,) for name in ext.undef_macros)],
                include_dirs=ext.include_dirs,
                extra_postargs=ext.extra_compile_args,
            )

    command: Any = Build(Distribution({"ext_modules": [*parts, whole]}))
    command.build_lib = str(Path(request["folder"], "lib"))
    command.build_temp = str(Path(request["folder"], "objects"))
    command.force = True  # setuptools sees no change of a header or a flag, and ninja does
    command.ensure_finalized()
    try:
        command.run()
    except RuntimeError as error:  # the compiler has already said why
        sys.exit(str(error))


if __name__ == "__main__":
    build(json.loads(Path(sys.argv[1]).read_bytes()))
