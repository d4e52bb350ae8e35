"""Which of opgen's parts may import which."""

import ast
import graphlib
from importlib.util import resolve_name

import pytest

from support.projects import ROOT


def imports():
    paths = {
        ".".join(path.relative_to(ROOT / "codegen").with_suffix("").parts): path
        for path in (ROOT / "codegen/opgen").rglob("*.py")
    }
    graph = {name: set() for name in paths}
    for name, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                written = "." * node.level + (node.module or "")
                source = resolve_name(written, name.rpartition(".")[0])
                graph[name] |= {source, *(f"{source}.{a.name}" for a in node.names)} & paths.keys()
    return graph


def part_of(module):
    return module.split(".")[1]


def test_there_is_no_cycle_between_modules_or_between_parts():
    graph, parts = imports(), {}
    for module, imported in graph.items():
        parts.setdefault(part_of(module), set()).update(
            {*map(part_of, imported)} - {part_of(module)}
        )
    for one in (graph, parts):
        assert len(list(graphlib.TopologicalSorter(one).static_order())) == len(one) > 10


@pytest.mark.parametrize(
    ("part", "allowed"),
    [
        ("model", ""),
        ("spec", "model"),
        ("lowering", "model"),
        ("emit", "lowering model spec"),
        ("build", "model spec"),
        ("runtime", "model spec"),
    ],
)
def test_what_a_part_imports(part, allowed):
    found = {part_of(x) for name, xs in imports().items() if part_of(name) == part for x in xs}
    assert found - {part} == set(allowed.split())
