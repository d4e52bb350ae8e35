"""The small file through which a project's build runs opgen."""

from __future__ import annotations

import json
from importlib import metadata

from opgen.emit.templating import texts
from opgen.model.project import Project
from opgen.model.targets import TORCH_REQUIREMENT


def installed_from() -> str:
    """The git URL and commit that this opgen was installed from, or "" if it came another way."""
    found = next(iter(metadata.distributions(name="opgen")), None)
    origin = json.loads((found and found.read_text("direct_url.json")) or "{}")
    if origin.get("vcs_info", {}).get("vcs") != "git":
        return ""
    url = origin["url"].replace("file:///", "file://localhost/", 1)  # older pips demand a host
    return f"git+{url.replace(' ', '%20')}@{origin['vcs_info']['commit_id']}"


def bootstrap(project: Project) -> str:
    text = texts("build", "bootstrap.py")["bootstrap.py"]
    settings = {
        'OPGEN = ""': installed_from(),
        'TORCH = ""': TORCH_REQUIREMENT if project.target.has_binary else "",
        'GENERATED = {"ops.yaml": "csrc/generated"}': {project.file_name: project.generated_dir},
    }
    for line, value in settings.items():
        text = text.replace(line, f"{line.split()[0]} = {json.dumps(value, ensure_ascii=False)}", 1)
    return text
