"""`opgen.load`, in a real Jupyter kernel. The cells are those of docs/notebooks.md."""

import os
import re
import sys

import pytest

from support.docs import blocks

PYTHON_CELL, CPP_CELL = [
    code for _, language, code in blocks("notebooks.md") if language == "python"
]


@pytest.fixture(scope="module")
def execute(tmp_path_factory, quick_build):
    """What a cell shows: its output, its value or its error."""
    from jupyter_client import KernelManager  # `make gpu` collects this file without it
    from jupyter_client.kernelspec import KernelSpec

    folder = tmp_path_factory.mktemp("notebook")
    manager = KernelManager(transport="ipc", ip=str(folder / "socket"))
    command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    manager._kernel_spec = KernelSpec(argv=command, language="python")
    settings = {"IPYTHONDIR": str(folder / "ipython")}
    manager.start_kernel(cwd=str(folder), env=os.environ | quick_build | settings)
    client = manager.client()
    client.start_channels()
    client.wait_for_ready(120)

    def execute(cell):
        shown = []

        def keep(message):
            content = message["content"]
            shown.append(content.get("text") or content.get("data", {}).get("text/plain", ""))
            shown.extend(content.get("traceback", []))

        client.execute_interactive(cell, output_hook=keep, timeout=600)
        return re.sub(r"\x1b\[[0-9;]*m", "", "\n".join(filter(None, shown)))

    yield execute
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_a_python_kernel_is_defined_called_edited_and_loaded_again(execute):
    assert execute(PYTHON_CELL) == "tensor([3., 3.])"
    assert execute("old = ops; opgen.load(SPEC) is ops") == "True"
    assert execute(PYTHON_CELL.replace("x * by", "x * by + 1")) == "tensor([4., 4.])"
    assert execute("old.scale(torch.ones(1), 3.0)") == "tensor([3.])"
    assert execute("getattr(torch.ops, ops.namespace).scale(torch.ones(1), 3.0)") == "tensor([4.])"
    assert re.fullmatch(r"'scratch_[0-9a-f]{8}'", execute("ops.namespace"))


@pytest.mark.toolchain
def test_a_cpp_kernel_is_defined_called_edited_and_loaded_again(execute):
    execute("import opgen, torch")
    assert execute(CPP_CELL).endswith("tensor([3., 3.])")
    shown = execute("old = cpp\n" + CPP_CELL.replace("(x, 3)", "(x, 4)"))
    assert shown.endswith("tensor([4., 4.])")
    assert "Compiling csrc/triple.cpp" in shown and "runtime.cpp" not in shown
    assert execute("old.triple(torch.ones(1))") == "tensor([3.])"

    shown = execute(CPP_CELL.replace("(x, 3)", "(y, 3)"))
    assert re.search(r"csrc/triple.cpp:5:\d+: error: .y. was not declared", shown)
    assert "opgen/loading" not in shown and "another signature" not in shown


def test_a_cpp_project_is_loaded_by_its_path(execute):
    cell = """if True:
        import opgen, opgen.cli.scaffold, pathlib, torch
        opgen.cli.scaffold.initialize(pathlib.Path("myops"), is_python=False)
        first = opgen.load("myops")
        kernel = pathlib.Path("myops/csrc/cpu/scaled_add.cpp")
        kernel.write_text(kernel.read_text().replace("+ ys[i]", "- ys[i]"))
        second, x = opgen.load("myops"), torch.ones(())
        print(first.scaled_add(x, x), second.scaled_add(x, x), pathlib.Path("myops/build").exists())
        """
    assert execute(cell).endswith("tensor(2.) tensor(0.) False\n")


def test_mistakes_show_in_the_cell_with_their_lines(execute):
    shown = execute(PYTHON_CELL.replace("grad * by", "grad * bye"))
    assert "ops.yaml:7:29: error:" in shown and "did you mean 'by'?" in shown
    assert "opgen/loading" not in shown
    shown = execute(PYTHON_CELL.replace("x * by", "x.times(by)"))
    assert re.search(r"-> 6 +return x.times\(by\)", shown)
    shown = execute(PYTHON_CELL.replace("__main__:scale", "__main__:absent"))
    assert "scratch::scale needs __main__:absent, which is not defined" in shown
