"""Finds an existing repository's package and sources, and says them as the top of an ops.yaml."""

from __future__ import annotations

import glob
import os
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from opgen.emit.templating import render
from opgen.importing.cpp_search import SOURCES, Sources
from opgen.importing.entry import comment, quoted, todo
from opgen.model.layout import GENERATED

BUILD_FILES = ("setup.py", "pyproject.toml", "setup.cfg", "CMakeLists.txt")
_PYTHON_DIRS = ("python", "src", ".", "python/src", "lib")
_NOT_SHIPPED = re.compile(r"(tests?|testing|docs?|examples?|bench\w*|scripts|tools|demos?)")
_DEVICE_FOLDERS = ("cpu", "cuda", "gpu")


@dataclass(frozen=True)
class Package:
    name: str
    python_dir: str = _PYTHON_DIRS[0]


def find_packages(root: Path) -> list[Package]:
    """List the packages, starting with the one that the folder and build files name most."""
    found = [
        Package(path.parent.name, folder)
        for folder in _PYTHON_DIRS
        for path in sorted((root / folder).glob("*/__init__.py"))
        if path.parent.name.isidentifier() and not _NOT_SHIPPED.fullmatch(path.parent.name)
    ]
    words = f"{root.name} {' '.join(text_of(root / name) for name in BUILD_FILES)}"
    mentions = Counter(re.findall(r"\w+", words.lower().replace("-", "_")))
    return sorted(found, key=lambda package: -mentions[package.name.lower()])


def text_of(path: Path) -> str:
    return path.read_text("utf-8", errors="replace") if path.is_file() else ""


def compiled_module(root: Path, package: str) -> str:
    """The name that setup.py gives the package's extension, or else the usual one."""
    pattern = rf"""(?:name\s*=|Extension\()\s*["']({re.escape(package)}[._][\w.]+)["']"""
    found = re.search(pattern, text_of(root / "setup.py"))
    return found[1] if found else f"{package}._C"


def registered_namespace(sources: Sources) -> str:
    """The namespace that most C++ registrations use. A name in capitals is taken for a macro."""
    names = Counter(b.namespace for b in sources.bindings if b.namespace.lower() == b.namespace)
    return next((name for name, _ in names.most_common() if name not in ("", "_", "aten")), "")


def generated_dir(root: Path) -> str:
    if not (root / "csrc").is_dir():
        choices = ["_generated", "_opgen_generated"]  # setuptools takes other names for packages
    else:
        choices = [GENERATED, "csrc/opgen_generated"]
    choices += [f"{choices[-1]}{number}" for number in range(2, 100)]
    return next(
        path
        for path in choices
        if not os.path.lexists(root / path) or (root / path / "ops.schema.json").is_file()
    )


def header(sources: Sources, namespace: str, package: Package, is_python: bool = False) -> str:
    generated = generated_dir(sources.root)
    return render(
        "init/existing.yaml",
        namespace=quoted(namespace),
        package=quoted(package.name),
        python_dir=package.python_dir,
        generated_dir=generated,
        is_default=generated == GENERATED,
        is_python=is_python,
        build=[] if is_python else _build(sources),
    )


def _build(sources: Sources) -> list[str]:
    found = [
        PurePosixPath(path)
        for path in sources.texts
        if path.endswith(SOURCES) and not _NOT_SHIPPED.fullmatch(path.partition("/")[0])
    ]
    by_default = [p for p in found if p.parts[0] == "csrc" and p.suffix in (".cpp", ".cu")]
    # Beside its registrations, a library may hold code for other frameworks and devices.
    homes = {PurePosixPath(binding.path).parent for binding in sources.bindings}
    homes |= {home / name for home in homes for name in _DEVICE_FOLDERS}
    others = [path for path in found if path not in by_default and str(path) not in sources.modules]
    used = [path for path in others if path.parent in homes or path.parts[0] == "csrc"]
    for_cuda = [p for p in used if p.suffix != ".cu" and p.parent.name in ("cuda", "gpu")]
    compiled = [str(path) for path in by_default + used]
    macros = {
        macro
        for text in sources.texts.values()
        for macro in re.findall(r"#\s*if.*?\b(\w*(?:WITH|USE)_CUDA)\b", text)
        if not macro.startswith("OPGEN_")
    }
    keys = {
        "sources": _globs([path for path in used if path not in for_cuda]),
        "cuda_sources": _globs(for_cuda),
        "exclude": [glob.escape(path) for path in sources.modules],
        "include_dirs": _include_dirs(sources, compiled + sources.modules),
        "cuda_defines": sorted(macros),
    }
    lines = []
    for key, items in keys.items():
        if key == "exclude" and items:
            lines += comment("opgen makes the module, so no PYBIND11_MODULE is compiled.")
        if items:
            lines += [f"{key}:", *(f"  - {quoted(item)}" for item in items)]
    if unused := _globs([path for path in others if path not in used]):
        lines += todo(f"add to `sources` those that hold kernels: {', '.join(unused)}")
    return lines


def _globs(paths: list[PurePosixPath]) -> list[str]:
    patterns = (PurePosixPath(glob.escape(str(path.parent)), f"*{path.suffix}") for path in paths)
    return sorted(set(map(str, patterns)))


def _include_dirs(sources: Sources, compiled: list[str]) -> list[str]:
    """The folders that the compiler needs to find the repository's own #includes."""
    folders = ["csrc"]
    waiting, seen = list(compiled), set(compiled)
    while waiting:
        path = waiting.pop(0)
        for name in re.findall(r'#\s*include\s*["<]([^">]+)[">]', sources.texts[path]):
            near = (
                os.path.normpath(os.path.join(f, name)) for f in (os.path.dirname(path), *folders)
            )
            found = next((one for one in near if one in sources.texts), None)
            matches = [] if found else [p for p in sources.texts if f"/{p}".endswith(f"/{name}")]
            if len(matches) == 1:
                found = matches[0]
                folders.append(found.removesuffix(name).rstrip("/") or ".")
            if found and found not in seen:
                seen.add(found)
                waiting.append(found)
    return folders[1:]
