"""The code blocks of the docs."""

import re

from support.projects import ROOT, opgen, replace_in


def blocks(page):
    """Each with the line that leads to it, and its language."""
    text = (ROOT / "docs" / page).read_text()
    return re.findall(r"([^\n]*)\n\n```(\w+)\n(.*?)```", text, re.DOTALL)


def write_files(page, folder):
    """Follow each "Write `file`" and "Add this to `file`". Return the other blocks, by language."""
    others = {}
    for lead, language, code in blocks(page):
        if lead.startswith(("Add this", "Write")):
            with (folder / lead.split("`")[1]).open("a") as file:
                file.write(code)
        else:
            others.setdefault(language, []).append(code)
    return others


def project_with_the_cuda_launch(parent, kernel_api):
    """`opgen init myops`, with the CUDA kernel of kernels.md. Its CPU kernel is for `aten`."""
    opgen("init", "myops", cwd=parent)
    folder = parent / "myops"
    aten, stable = [code for _, language, code in blocks("kernels.md") if language == "cuda"]
    replace_in(folder / "ops.yaml", "[CPU]", "[CPU, CUDA]" if kernel_api == "aten" else "[CUDA]")
    if kernel_api == "stable":
        replace_in(folder / "ops.yaml", "\nops:", "kernel_api: stable\nabi: stable\nops:")
        (folder / "csrc/cpu/scaled_add.cpp").unlink()
    opgen("generate", cwd=folder)
    (folder / "csrc/cuda/scaled_add.cu").write_text(aten if kernel_api == "aten" else stable)
    return folder
