"""A setuptools command, which the backend puts before the one that does a hook's work."""

import atexit
import tempfile
from pathlib import PurePosixPath
from typing import Any

from setuptools import Command

from .current import current_manifest, manifests_in
from .hooks import extension, generated
from .manifest import Manifest
from .sources import sdist_files


class add_generated(Command):
    def initialize_options(self) -> None: ...

    def finalize_options(self) -> None: ...

    def run(self) -> None:
        distribution, main = self.distribution, generated()
        if "bdist_wheel" in distribution.commands:
            # In a folder that lasts, the files of ops that are gone would get into the wheel.
            scratch = tempfile.TemporaryDirectory()
            atexit.register(scratch.cleanup)
            distribution.get_option_dict("build")["build_lib"] = ("opgen", scratch.name)
        _add(distribution, main)
        for other in manifests_in(main.root):
            if other.package != main.package and other.package in (distribution.packages or ()):
                _add(distribution, current_manifest(main.root, other.generated_dir))


def _add(distribution: Any, manifest: Manifest) -> None:
    # A list of packages that was written by hand lacks the generated ones.
    packages = {manifest.package, *_generated_packages(manifest)}
    distribution.packages = sorted(packages.union(distribution.packages or ()))
    if "sdist" in distribution.commands:
        distribution.data_files = [*(distribution.data_files or []), ("", sdist_files(manifest))]
    if manifest.sources:
        extension().add_binary(distribution, manifest)


def _generated_packages(manifest: Manifest) -> set[str]:
    top = PurePosixPath(manifest.python_dir, *manifest.package.split("."), "_generated")
    folders = {PurePosixPath(path).parent for path in manifest.files}
    within = (folder.relative_to(top) for folder in folders if folder.is_relative_to(top))
    return {".".join([manifest.package, "_generated", *folder.parts]) for folder in within}
