"""A setuptools command, which the backend puts before `sdist` and `bdist_wheel`."""

import atexit
import tempfile

from setuptools import Command

from .backend import extension, generated, of_spec_file


class add_generated(Command):
    def initialize_options(self) -> None: ...

    def finalize_options(self) -> None: ...

    def run(self) -> None:
        distribution, manifest = self.distribution, generated()
        if "sdist" in distribution.commands:
            specs = [manifest.spec_file, *map(str, of_spec_file(manifest, "included"))]
            files = [*specs, *manifest.files, f"{manifest.generated_dir}/manifest.json"]
            if extension():
                files += extension().distributed_files(manifest)
            distribution.data_files = [*(distribution.data_files or []), ("", files)]
            return
        # In a folder that lasts, files of ops that are gone would find their way into the wheel.
        scratch = tempfile.TemporaryDirectory()
        atexit.register(scratch.cleanup)
        distribution.get_option_dict("build")["build_base"] = ("opgen", scratch.name)
        if extension():
            extension().add_to_wheel(distribution, manifest)
