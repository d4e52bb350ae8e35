"""`opgen import`: drafts ops from a module, for a new ops.yaml or to add to one."""

from __future__ import annotations

import contextlib
import json
from pathlib import Path

from opgen.build.files import locked, write_atomically
from opgen.build.manifest import BuildError
from opgen.emit.templating import render
from opgen.importing import repository
from opgen.importing.cpp_search import Sources
from opgen.importing.editing import with_headers, with_ops
from opgen.importing.entries import Request, drafted_entries
from opgen.importing.entry import Entry, comment, quoted
from opgen.importing.validation import problem_in
from opgen.model.kernels import Origin
from opgen.model.layout import HEADER_KEYS
from opgen.model.project import Project
from opgen.project.headers import with_headers_expanded
from opgen.spec.analysis.project import load_project
from opgen.spec.diagnostics import InvalidProject
from opgen.spec.spec_file import decode


def draft(request: Request) -> str:
    """Draft a whole file. It extends the ops.yaml here, if `opgen init` left that with no ops."""
    spec, sources = Path("ops.yaml"), Sources(Path.cwd())
    with contextlib.suppress(InvalidProject):
        project = load_project(spec)
        if not project.entries and request.namespace in (None, project.namespace):
            entries = drafted_entries(request, project.namespace, sources)
            return _extended(decode(spec.read_bytes()), spec, project, entries)

    name = request.module.partition(".")[0]
    namespace = request.namespace or request.recorded_namespace or name
    entries = drafted_entries(request, namespace, sources)
    packages = [found for found in repository.find_packages(sources.root) if found.name == name]
    is_python = all(entry.is_python for entry in entries)
    if request.is_existing:
        top = f"namespace: {quoted(namespace)}\n\nops:\n"
    elif packages:
        top = repository.header(sources, namespace, packages[0], is_python)
    else:
        abi = "abi: python\n" * is_python
        top = f"namespace: {quoted(namespace)}\npackage: {quoted(name)}\n{abi}\nops:\n"
    source = comment(f"Drafted from {request.module}.")
    text = render("draft.yaml", source=source, header=top, is_existing=request.is_existing)
    if problem := problem_in(text):
        raise BuildError(f"no draft can generate: {problem}")
    return _extended(text, spec, None, entries)


def add_to(spec: Path, request: Request) -> str:
    """Add the ops that the file lacks, and say what was done."""
    project = load_project(spec)
    if request.namespace not in (None, project.namespace):
        raise BuildError(f"the namespace of {spec} is '{project.namespace}'. Nothing was written.")
    known = {op.schema.full_name for op in project.entries}
    entries = drafted_entries(request, project.namespace, Sources(spec.parent.resolve()), known)
    with locked(spec.parent):
        data = spec.read_bytes()  # again, as it may have been edited meanwhile
        before = decode(data)
        # An op that was left out the last time is there as a comment.
        entries = [e for e in entries if not e.problem or f"# - func: {e.name}(" not in before]
        text = _extended(before, spec, project, entries)
        if text != before:
            ending = "\r\n" if b"\r" in data else "\n"
            content = text.replace("\n", ending).encode(json.detect_encoding(data))
            write_atomically(spec.resolve(), content, spec.stat().st_mode & 0o777)

    added = [entry for entry in entries if not entry.problem]
    todos = text.count("# TODO") - before.count("# TODO")
    report = [f"{spec}: ops added: {len(added)}; TODOs added: {todos}"]
    report += [f"left out {entry.name}: {entry.problem}" for entry in entries if entry.problem]
    is_mapped = any(kernel.origin is Origin.CPP for op in project.ops for kernel in op.kernels)
    if is_mapped and not project.has_headers and any(entry.headers for entry in added):
        report.append("`build.headers` is new: it must declare your earlier C++ kernels too")
    needed = {path for entry in added for path in entry.needed_without_cuda}
    for header in _listed(project, spec)["cuda_headers"]:
        if header in needed:
            report.append(f"move {header} to `build.headers`: a build without CUDA needs it now")
    return "\n".join(report)


def _listed(project: Project | None, spec: Path) -> dict[str, tuple[str, ...]]:
    """The headers that the file has, by their key in `build`."""
    if project is None:
        return {}
    build = with_headers_expanded(project, spec.parent).build
    return {key: build[key] for key in HEADER_KEYS}


def _extended(text: str, spec: Path, project: Project | None, entries: list[Entry]) -> str:
    taken = {op.schema.flat_name.lower() for op in project.entries} if project else set()
    for entry in entries:
        flat_name = entry.name.replace(".", "_").lower()
        if flat_name in taken:
            entry.problem = "its files would have the name of another op's"
        elif not entry.problem:
            taken.add(flat_name)
    drafted = [entry for entry in entries if not entry.problem]
    listed = {header for headers in _listed(project, spec).values() for header in headers}
    new = dict.fromkeys(h for entry in drafted for h in entry.headers if h not in listed)
    always = {path for entry in drafted for path in entry.needed_without_cuda}
    text = with_headers(text, "headers", [header for header in new if header in always])
    text = with_headers(text, "cuda_headers", [header for header in new if header not in always])
    text = with_ops(text, [entry.text() for entry in entries])
    if problem := problem_in(text, str(spec)):
        raise BuildError(f"the ops don't fit {spec}: {problem}. Nothing was written.")
    return text
