"""`opgen import`: drafts an ops.yaml from the ops that a module registers."""

from __future__ import annotations

import contextlib
import importlib
import json
import re
import sys
from typing import Any

import torch

from opgen import keys
from opgen.analysis.project import read_project
from opgen.build.manifest import BuildError
from opgen.diagnostics import InvalidProject
from opgen.emit.templating import render
from opgen.model.devices import DEFAULT_KEYS
from opgen.model.project import EXPLICIT, IMPLICIT

_C: Any = torch._C


def draft(module: str, namespace: str) -> str:
    before = set(_C._dispatch_get_all_op_names())
    sys.path.append("")  # as `python -m` would
    try:
        with contextlib.redirect_stdout(sys.stderr):
            importlib.import_module(module)
    except Exception as error:
        raise BuildError(f"can't import {module}: {type(error).__name__}: {error}") from None
    registered = set(_C._dispatch_get_all_op_names())
    names = sorted(n for n in registered if n.startswith(f"{namespace}::") and "::_opgen" not in n)
    if not names:
        found = sorted({name.partition("::")[0] for name in registered - before})
        others = f" It adds ops to {', '.join(found)}." if found else ""
        raise BuildError(f"{module} registers no op in the namespace '{namespace}'.{others}")

    package = module.partition(".")[0]
    header = render("draft.yaml", module=module, namespace=namespace, package=package, entries=[])
    if problem := _problem(header):
        raise BuildError(f"no draft can generate: {problem}")
    entries, taken = [], set()
    for name in names:
        lines = _entry(name)
        flat_name = name.replace(".", "_").lower()
        problem = _problem(header + "".join(f"  {line}\n" for line in lines))
        if problem or flat_name in taken:
            why = problem or "its files would have the name of another op's"
            lines = [f"# Left out: {why}.", f"# {lines[0]}"]
        taken.add(flat_name)
        entries.append(lines)
    return render(
        "draft.yaml", module=module, namespace=namespace, package=package, entries=entries
    )


def _problem(text: str) -> str:
    try:
        read_project(text.encode())
    except InvalidProject as error:
        return str(error).splitlines()[0].partition("error: ")[2]
    return ""


def _entry(name: str) -> list[str]:
    def has(key: str) -> bool:
        return bool(_C._dispatch_has_kernel_for_dispatch_key(name, key))

    qualified, _, overload = name.partition(".")
    schema = _C._dispatch_find_schema_or_throw(qualified, overload).schema()
    text = str(schema).partition("::")[2]
    lines = [f"- func: {json.dumps(text) if re.search(r': | #|[^ -~]', text) else text}"]

    if devices := [key for key in DEFAULT_KEYS if has(key)]:
        lines.append(f"  dispatch: [{', '.join(devices)}]")
        lines.append(f"  # TODO: to keep a kernel, name it: `dispatch: {{{devices[0]}: ns::fn}}`")
    else:
        key = IMPLICIT if has(IMPLICIT) else EXPLICIT
        function = f"{qualified}_{overload}" if overload else qualified
        lines += ["  dispatch:", f"    {key}: {function}  # TODO: the function's real name"]

    packet = getattr(
        getattr(torch.ops, qualified.partition("::")[0]), schema.name.partition("::")[2]
    )
    derived = ("pt2_compliant_tag", "inplace", "out", "generated")
    tags = [tag.name for tag in getattr(packet, overload or "default").tags]
    if tags := [tag for tag in tags if tag in keys.TAGS and tag not in derived]:
        lines.append(f"  tags: [{', '.join(tags)}]")

    tensors = [argument.name for argument in schema.arguments if "Tensor" in str(argument.type)]
    if has(IMPLICIT) and not devices:
        return lines
    if tensors or any("Tensor" in str(result.type) for result in schema.returns):
        listed = ", ".join([*tensors, "the returns"])
        lines.append(f"  # TODO: `tensors`, with rules for {listed}; torch.compile needs them")
    if has("AutocastCUDA") or has("AutocastCPU"):
        lines.append("  # TODO: `autocast`; the op has a rule now, which can't be read from here")
    if has("Autograd") and tensors:
        lines.append("  # TODO: `derivatives` and `tangents`; the op has an autograd kernel now")
    return lines
