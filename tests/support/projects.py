"""Making projects, and running the real command on them."""

import importlib
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run(*command, cwd=None, env=None, code=0):
    """stdout and stderr together. A variable set to None is removed."""
    environment = {k: v for k, v in (os.environ | (env or {})).items() if v is not None}
    done = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == code, done.stdout
    return done.stdout


def opgen(*arguments, **options):
    output = run(sys.executable, "-m", "opgen", *arguments, **options)
    assert "Traceback" not in output, output
    return output


def python_in(project, script, code=0):
    path = {"PYTHONPATH": str(project / "python")}
    return run(sys.executable, "-c", textwrap.dedent(script), cwd=project, env=path, code=code)


def torchrun(folder, script, env):
    """Run a script on two gloo processes, which then end without finalizing Python.

    A gloo thread that drops its last work while Python finalizes aborts the process. That happens
    with torch alone, and `destroy_process_group` doesn't stop the threads of a group still in use.
    """
    then_exit = f"import os, runpy; runpy.run_path({script!r}, run_name='__main__'); os._exit(0)"
    return run(
        *(sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--no-python"),
        *("--local-addr=127.0.0.1", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"),
        *(sys.executable, "-u", "-c", then_exit),
        cwd=folder,
        env=env | {"GLOO_SOCKET_IFNAME": "lo"},
    )


def commit_all(folder):
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for step in (["init"], ["add", "."], ["commit", "-m", "test"]):
        run(*git, *step, cwd=folder)


def fresh_clone(folder):
    """What someone gets who clones the project, once all that git doesn't ignore is committed."""
    commit_all(folder)
    run("git", "clone", folder, clone := folder.with_name(f"{folder.name}-clone"))
    return clone


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text).lstrip("\n"))
    return folder


def replace_in(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def snapshot(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(p.relative_to(folder)): p.read_bytes() for p in files if p.suffix != ".pyc"}


def build_and_import(folder, package, env):
    opgen("build", cwd=folder, env=env)
    sys.path.append(str(folder / "python"))
    return importlib.import_module(package)


def copy_project(name, tmp_path_factory):
    target = tmp_path_factory.mktemp(name) / name
    return shutil.copytree(ROOT / "tests/projects" / name, target)
