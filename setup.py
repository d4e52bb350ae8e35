"""What pyproject.toml can't say, since it depends on whether `opgen_vision` is built."""

import os
import tempfile

from setuptools import find_packages, setup

vision = os.environ.get("OPGEN_WITH_VISION")  # codegen/tool_backend.py sets it
packages = [*find_packages("codegen"), "opgen.templates"]
requirements = ["click>=8.1", "filelock>=3", "jinja2>=3.1", "ninja>=1.11", "pyyaml>=6"]
if vision:
    packages += find_packages("python")
if vision == "built":
    requirements.append("torch>=2.11")

# In a folder that lasts, modules that are gone would find their way into the wheel.
with tempfile.TemporaryDirectory() as scratch:
    setup(
        packages=packages,
        install_requires=requirements,
        options={"build": {"build_lib": scratch}},
    )
