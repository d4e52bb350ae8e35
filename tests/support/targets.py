"""One project, built under each target and loaded into this process side by side."""

import importlib
import re
import shutil
import sys

import pytest
import torch

from support.projects import ROOT, opgen, replace_in

# `slow` is native with the fast path off.
ABIS = {"native": "native", "slow": "native", "stable": "stable", "python": "python"}


def build_for(target, folder, name, env):
    """Its namespace is `<target>_<name>`, so a message still holds `<name>::`."""
    spec, namespace = folder / "ops.yaml", f"{target}_{name}"
    replace_in(spec, f"namespace: {name}\n", f"namespace: {namespace}\nabi: {ABIS[target]}\n")
    if target == "python":
        text = re.sub(r"\bkernels::(\w+)(<.*>)?\(", rf"{name}_kernels:\1(", spec.read_text())
        text = re.sub(r"\bMode::(\w+)", r'"\1"', text)
        text = re.sub(r"instances: \{(\w+): \[(.*)\]\}", r"when: \1 in (\2)", text)
        spec.write_text(re.sub(r"\bkernels::(\w+)", rf'"{name}_kernels:\1"', text))
    opgen("build", cwd=folder, env=env)
    sys.path.append(str(folder / "python"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPGEN_FAST_PATH", "off" if target == "slow" else "on")
        package = importlib.import_module(namespace)
    package.target, package.spec, package.ops = target, spec, getattr(torch.ops, namespace)
    return package


def build_project(target, name, tmp_path_factory, env):
    folder = tmp_path_factory.mktemp(f"{target}_{name}") / name
    return build_for(target, shutil.copytree(ROOT / "tests/projects" / name, folder), name, env)
