"""The tests must pass whichever of them share a process."""

import ast
import re
from collections import defaultdict

from support.projects import ROOT


def test_no_two_files_import_modules_of_one_name():
    importers = defaultdict(set)
    for path in (ROOT / "tests").rglob("*.py"):
        text = path.read_text()
        if "build_and_import(" in text:  # which puts the kernels' modules on sys.path too
            for name in re.findall(r'"python/(\w+)', text):
                importers[name].add(path.name)
        for node in ast.walk(ast.parse(text)):
            match node:
                case ast.Call(
                    func=ast.Name(id="build_and_import"), args=[_, ast.Constant(name), _]
                ):
                    importers[name].add(path.name)
    assert len(importers) > 5
    assert {name: files for name, files in importers.items() if len(files) > 1} == {}
