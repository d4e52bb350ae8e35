"""PyInstaller, less the minutes and gigabytes that it spends on torch."""

import shutil
import sys
import sysconfig

from support.projects import run


def freeze_and_run(project, commands, scratch):
    """The app finds torch where it is installed, and its package nowhere but in itself."""
    folder = shutil.copytree(project, scratch / "project", ignore=shutil.ignore_patterns("build"))
    build, start = commands.splitlines()
    outside = [sysconfig.get_path("stdlib"), sysconfig.get_config_var("DESTSHARED")]
    outside.append(sysconfig.get_path("purelib"))
    # What is frozen of the standard library is only a part, so it must not hide the rest.
    (folder / "outside.py").write_text(f"import sys\nsys.path[:0] = {outside!r}\n")
    left_out = (f"--exclude-module={name}" for name in ("torch", "triton", "numpy"))
    options = ("--runtime-hook=outside.py", "--log-level=ERROR", *left_out)
    run(sys.executable, "-m", "PyInstaller", *build.split()[1:], *options, cwd=folder)
    shutil.rmtree(folder / "python")
    return run(folder / start, env={"PYTHONPATH": None})
