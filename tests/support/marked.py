"""An ops.yaml in which ‸ marks the place that a message must point at."""

from support.commands import invoke


def write_marked(folder, text):
    """Returns the place, as a message starts with it."""
    before = text.partition("‸")[0].split("\n")
    (folder / "ops.yaml").write_text(text.replace("‸", ""))
    return f"ops.yaml:{len(before)}:{len(before[-1]) + 1}"


def only_error(folder, command, text):
    place = write_marked(folder, text)
    output = invoke(folder, command, code=1)
    assert output.startswith(f"{place}: error: "), output
    assert output.endswith("\n1 error\n"), output
    return output
