"""Reads drafted text as `opgen generate` would, so that a draft always generates."""

from __future__ import annotations

from opgen.importing.entry import Entry
from opgen.model.project import Project
from opgen.model.schema import Schema
from opgen.spec.analysis.project import read_project
from opgen.spec.diagnostics import InvalidProject


def problem_in(text: str, path: str = "ops.yaml") -> str:
    """The first mistake, if there is one."""
    try:
        read_project(text.encode(), path)
    except InvalidProject as error:
        return str(error).splitlines()[0].partition("error: ")[2]
    return ""


def problem_of(entry: Entry) -> str:
    return entry.problem or problem_in(_alone(entry))


def project_of(entry: Entry) -> Project:
    return read_project(_alone(entry).encode())


def schema_of(entry: Entry) -> Schema:
    return project_of(entry).entries[0].schema


def _alone(entry: Entry) -> str:
    build = "build: {headers: [kernels.h]}" if entry.headers else ""
    return "\n".join(["namespace: draft", build, "ops:", *entry.text(), ""])
