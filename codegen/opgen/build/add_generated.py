"""A setuptools command, which the backend puts before the one that does a hook's work."""

import atexit
import tempfile

from setuptools import Command

from .hooks import extension, generated
from .sources import sdist_files


class add_generated(Command):
    def initialize_options(self) -> None: ...

    def finalize_options(self) -> None: ...

    def run(self) -> None:
        distribution, manifest = self.distribution, generated()
        if "sdist" in distribution.commands:
            distribution.data_files = [
                *(distribution.data_files or []),
                ("", sdist_files(manifest)),
            ]
        if "bdist_wheel" in distribution.commands:
            # In a folder that lasts, the files of ops that are gone would get into the wheel.
            scratch = tempfile.TemporaryDirectory()
            atexit.register(scratch.cleanup)
            distribution.get_option_dict("build")["build_lib"] = ("opgen", scratch.name)
        if extension():
            extension().add_binary(distribution, manifest)
