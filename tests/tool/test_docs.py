import re

import pytest
import yaml

from opgen.emit.project import emit
from opgen.lowering.fast_calls import FAST_CALLS
from opgen.spec import keys
from opgen.spec.analysis.project import load_project, read_project
from support.projects import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    ("record", "page"),
    [
        (keys.FILE, "ops-yaml.md"),
        (keys.OP, "ops-yaml.md"),
        (keys.AUTOCAST, "ops-yaml.md"),
        (keys.CONDITION, "ops-yaml.md"),
        (keys.KERNEL, "choosing.md"),
        (keys.TEST, "testing.md inputs.md"),
        (keys.WAIVE, "testing.md"),
        (keys.BUILD, "building.md"),
        (keys.TYPE, "typed-tensors.md"),
    ],
)
def test_every_key_is_documented(record, page):
    text = "".join((ROOT / "docs" / name).read_text() for name in page.split())
    assert [key for key in record.keys if not re.search(rf"`{key}`|^ +{key}:", text, re.M)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`(?!\]\()", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_the_fast_paths_functions_are_listed():
    table = (ROOT / "docs/targets.md").read_text().partition("stays in C++ with")[2]
    listed = set(re.findall(r"`(\w+)`", table.partition(", with `dtype`")[0]))
    assert listed == {row.name for row in FAST_CALLS}


def test_the_readme_shows_a_real_entry_and_true_counts():
    readme, spec = (ROOT / "README.md").read_text(), (ROOT / "ops.yaml").read_text()
    (shown,) = yaml.safe_load(re.search(r"```yaml\n(  - func.*?)```", readme, re.DOTALL)[1])
    assert any(shown.items() <= entry.items() for entry in yaml.safe_load(spec)["ops"])
    per_op = re.compile(r"generated/(ops/|kernels/|_ops.py|__init__.py)")
    files = emit(load_project(ROOT / "ops.yaml")).generated
    generated = sum(text.count("\n") for path, text in files.items() if per_op.search(path))
    assert f"{spec.count(chr(10))} lines of YAML" in readme
    assert f"about {round(generated, -2):,} generated lines" in readme


def test_the_formulas_shown_are_valid():
    pages = "".join(
        (ROOT / "docs" / page).read_text() for page in ("derivatives.md", "fallback.md")
    )
    blocks = re.findall(r"```yaml\n(- func:.*?)```", pages, re.DOTALL)
    projects = [read_project(f"namespace: m\nops:\n{block}".encode()) for block in blocks]
    assert len(projects) >= 5
    assert all(emit(project).generated and not project.warnings for project in projects)


@pytest.mark.parametrize("page", ["ops-yaml.md", "kernels.md", "choosing.md", "memory.md"])
def test_the_entries_shown_are_valid(page):
    entries = re.findall(r"```yaml\n(- func:.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    text = "namespace: m\nbuild: {headers: [<k.h>]}\nops:\n" + "".join(entries)
    project = read_project(text.encode())
    assert (len(project.ops), list(project.warnings)) == (text.count("- func:"), [])
    assert len(entries) >= 2 and emit(project).generated
