"""`opgen init`."""

from __future__ import annotations

import os
import re
import shlex
from dataclasses import replace
from pathlib import Path

from opgen.build.files import locked, write_atomically
from opgen.build.manifest import BuildError
from opgen.cli import pinning
from opgen.emit.cpp.text import namespace
from opgen.emit.project import emit
from opgen.emit.templating import render
from opgen.importing import repository
from opgen.importing.cpp_search import Sources
from opgen.importing.validation import problem_in
from opgen.model.building import BOOTSTRAP
from opgen.model.layout import BINARY
from opgen.model.project import Project
from opgen.model.targets import TORCH_REQUIREMENT
from opgen.project import writer
from opgen.spec.analysis.project import load_project, read_project
from opgen.spec.diagnostics import InvalidProject

_TEMPLATES = {
    "ops.yaml": "ops.yaml",
    "pyproject.toml": "pyproject.toml",
    "README.md": "README.md",
    "tests/test_ops.py": "test_ops.py",
}
_LEFT_BY_PIP = ("__pycache__/", "*.egg-info/", "/build/", "/dist/")


def initialize(folder: Path, is_python: bool = False, vendors: bool = False) -> str:
    """Add what the folder lacks, and say what to do next."""
    root = folder.resolve()
    name = re.sub(r"[^a-z0-9]+", "_", root.name.lower()).strip("_")
    name = f"ops_{name}" if name[:1].isdigit() else name
    sources, packages = Sources(root), repository.find_packages(root)
    has_build = any(os.path.lexists(root / path) for path in (*repository.BUILD_FILES, "ops.yaml"))
    if has_build or packages or sources.texts:
        with locked(root):
            return _adopt(sources, packages or [repository.Package(name)], is_python, vendors)
    project, kept = _create(root, name, is_python, vendors)
    lines = [f"kept your {path}" for path in kept]
    if ignored := _not_ignored(root, [*_LEFT_BY_PIP, *_outputs(project, vendors)]):
        lines.append(f"add to .gitignore: {' '.join(ignored)}")
    if not vendors:
        lines.append(_which_opgen())
    lines.append(f"created the package {name}. Next:\n")
    lines.append(f"  cd {shlex.quote(str(folder))}\n  pip install -e .\n  opgen test")
    return "\n".join(lines)


def _which_opgen() -> str:
    if url := pinning.installed_from():
        return f"each build installs opgen from {url}, as {BOOTSTRAP} says"
    return f"a build runs the opgen that is installed. To name one, set OPGEN in {BOOTSTRAP}"


def _outputs(project: Project, vendors: bool) -> list[str]:
    """Patterns for .gitignore."""
    built = ["*.so", "*.pyd", "/build/"] if project.target.has_binary else []
    folders = [] if vendors else [project.generated_dir, f"{project.package_dir}/_generated"]
    return [*built, *(f"/{folder}/" for folder in folders)]


def _create(root: Path, name: str, is_python: bool, vendors: bool) -> tuple[Project, list[str]]:
    """Write a project with one op. Return it, and the files that were there already."""
    kernel = (
        {f"python/{name}/kernels.py": "kernels.py"}
        if is_python
        else {"csrc/cpu/scaled_add.cpp": "kernel.cpp"}
    )
    values = {"name": name, "cpp_namespace": namespace(name), "torch": TORCH_REQUIREMENT}
    files = {
        path: render(f"init/{template}", is_python=is_python, vendors=vendors, **values)
        for path, template in (_TEMPLATES | kernel).items()
    }
    try:
        output = emit(read_project(files["ops.yaml"].encode()))
    except InvalidProject:
        raise BuildError(f"'{name}' can't name a package. Choose another folder.") from None
    ignored = dict.fromkeys([*_LEFT_BY_PIP, *_outputs(output.project, vendors)])
    files[".gitignore"] = "".join(f"{pattern}\n" for pattern in ignored)
    if not vendors:
        files[BOOTSTRAP] = pinning.bootstrap(output.project)
    output = replace(output, stubs=output.stubs | files)
    output.stubs[f"python/{name}/py.typed"] = ""

    root.mkdir(parents=True, exist_ok=True)
    with locked(root):
        changes = writer.find_changes(root, output)
        if taken := [path for path in changes.written if os.path.lexists(root / path)]:
            raise BuildError(f"{root} already has {taken[0]}. Nothing was written.")
        writer.apply(root, output, replace(changes, removed=[]))
    return output.project, [path for path in output.stubs if path not in changes.created]


def _adopt(
    sources: Sources, packages: list[repository.Package], is_python: bool, vendors: bool
) -> str:
    """A repository gets an ops.yaml with no op. Its own files are for its owner to edit."""
    root, spec = sources.root, sources.root / "ops.yaml"
    is_new = not os.path.lexists(spec)
    if is_new:
        namespace = repository.registered_namespace(sources) or packages[0].name
        text = repository.header(sources, namespace, packages[0], is_python)
        if problem := problem_in(text):
            raise BuildError(f"no ops.yaml fits this folder: {problem}. Nothing was written.")
        write_atomically(spec, text.encode())
    project = load_project(spec)

    texts = {name: repository.text_of(root / name) for name in repository.BUILD_FILES}
    compiles_output = any("opgen_backend" in text or BINARY in text for text in texts.values())
    has_bootstrap = os.path.lexists(root / BOOTSTRAP)
    is_asked_for = any(BOOTSTRAP.removesuffix(".py") in text for text in texts.values())
    vendors = not has_bootstrap and not is_asked_for and (vendors or compiles_output)
    if not has_bootstrap and not vendors:
        write_atomically(root / BOOTSTRAP, pinning.bootstrap(project).encode())
    is_set_up = compiles_output or any("opgen" in text for text in texts.values())

    init = root / project.package_dir / "__init__.py"
    return render(
        "init/advice.txt",
        project=project,
        is_new=is_new,
        is_invented=is_new and not init.exists(),
        other_packages=[one.name for one in packages if is_new and one.name != project.package],
        module=repository.compiled_module(root, project.package) if sources.modules else "",
        registers=bool(repository.registered_namespace(sources)),
        lacks_import=init.exists() and "._generated" not in repository.text_of(init),
        build="" if is_set_up else _build_to_change(texts, project.target.has_binary, vendors),
        has_binary=project.target.has_binary,
        vendors=vendors,
        which_opgen="" if has_bootstrap or vendors else _which_opgen(),
        ignored=_not_ignored(root, _outputs(project, vendors)),
    ).rstrip()


def _build_to_change(texts: dict[str, str], has_binary: bool, vendors: bool) -> str:
    if not has_binary:  # any build ships generated Python that is committed
        return "" if vendors and any(texts.values()) else "pyproject.toml"
    if "ext_modules" in texts["setup.py"] and "cmake" not in texts["setup.py"].lower():
        return "setup.py"
    return "CMakeLists.txt" if texts["CMakeLists.txt"] else "pyproject.toml"


def _not_ignored(root: Path, patterns: list[str]) -> list[str]:
    present = {line.strip("/") for line in repository.text_of(root / ".gitignore").split()}
    return [pattern for pattern in dict.fromkeys(patterns) if pattern.strip("/") not in present]
