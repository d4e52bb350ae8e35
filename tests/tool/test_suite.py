"""The tests must pass whichever of them share a process."""

import ast
from collections import defaultdict

from support.projects import ROOT


def test_no_two_files_import_packages_of_one_name():
    importers = defaultdict(set)
    for path in (ROOT / "tests").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            match node:
                case ast.Call(
                    func=ast.Name(id="build_and_import"), args=[_, ast.Constant(name), _]
                ):
                    importers[name].add(path.name)
    assert len(importers) > 5
    assert {name: files for name, files in importers.items() if len(files) > 1} == {}
