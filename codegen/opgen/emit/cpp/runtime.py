"""A project's copy of the C++ runtime: its headers as they are, and its sources as one file."""

from __future__ import annotations

from opgen.emit.templating import copies, render, texts
from opgen.model.project import Project


def files(project: Project) -> dict[str, str]:
    target = f"{project.generated_dir}/opgen"
    found = copies("runtime/cpp/kernel_api", target, f"{project.kernel_api}_kernel.h")
    sources: dict[str, str] = {}
    for folder in ("runtime/cpp/common", f"runtime/cpp/{project.target.name}"):
        found |= copies(folder, target, "*.h")
        sources |= texts(folder, "*.cpp")
    binding = sources.pop("binding.cpp")  # Python.h must come first
    found[f"{target}/runtime.cpp"] = render("runtime.cpp", binding=binding, others=sources)
    return found
