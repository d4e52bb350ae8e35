"""The code blocks of the docs."""

import re

from support.projects import ROOT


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
