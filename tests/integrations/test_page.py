"""docs/integrations.md, followed as it is written, and the example that it links to."""

import shutil
import sys

import pytest
import torch

from support.commands import invoke
from support.docs import write_files
from support.frozen import freeze_and_run
from support.projects import ROOT, python_in, run, torchrun


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    invoke(folder, "init", "--python", "myops")
    blocks = write_files("integrations.md", folder / "myops")
    assert "warning" not in invoke(folder / "myops", "generate")
    return folder / "myops", blocks


def test_dtensor(page):
    assert "assert y.placements" in (page[0] / "sharded.py").read_text()
    torchrun(page[0], "sharded.py", {"PYTHONPATH": "python"})


def test_the_tensor_parallel_example(tmp_path):
    folder = shutil.copytree(ROOT / "examples/tensor_parallel", tmp_path / "example")
    invoke(folder, "generate")
    output = torchrun(folder, "train.py", {"PYTHONPATH": "."})
    assert "The loss fell from 0.38 to 0.14, as in one process." in output


@pytest.mark.parametrize("is_scripted", [False, pytest.param(True, marks=pytest.mark.torchscript)])
def test_onnx_flops_inline_and_torchscript(page, is_scripted):
    folder, blocks = page
    examples = [code for code in blocks["python"] if ("torch.jit" in code) == is_scripted]
    assert len(examples) == (1 if is_scripted else 3)
    (folder / "examples.py").write_text("\n".join(examples))
    run(sys.executable, "examples.py", cwd=folder, env={"PYTHONPATH": "python"})


def test_the_triton_kernel_is_in_the_graph_and_compiles_for_a_gpu(page):
    script = """
        import myops, torch, triton
        from myops import square_kernels
        from torch._functorch.aot_autograd import aot_function
        from torch._higher_order_ops.triton_kernel_wrap import kernel_side_table
        from torch._subclasses import FakeTensorMode
        from triton.backends.compiler import GPUTarget

        graphs = []
        traced = aot_function(lambda x: myops.square(x) + 1, lambda g, _: graphs.append(g) or g)
        with FakeTensorMode():
            traced(torch.empty(1000, device="cuda"))
        (launch,) = [node for node in graphs[0].graph.nodes if "triton_kernel" in node.name]
        assert "myops" not in graphs[0].code and list(launch.kwargs["grid"][0]) == [4, 1, 1]
        kernel = kernel_side_table.get_kernel(launch.kwargs["kernel_idx"])
        assert kernel is square_kernels._square

        types = {"x_ptr": "*fp32", "out_ptr": "*fp32", "count": "i32", "BLOCK": "constexpr"}
        source = triton.compiler.ASTSource(kernel, types, {"BLOCK": 256})
        print(triton.compile(source, GPUTarget("cuda", 90, 32)).asm["ptx"])
        """
    assert ".target sm_90" in python_in(page[0], script)


def test_the_triton_kernel_runs_in_the_interpreter(page, tmp_path, monkeypatch):
    folder = shutil.copytree(page[0], tmp_path / "myops")
    spec = folder / "ops.yaml"
    spec.write_text(spec.read_text().replace("in_torch", "in_triton"))
    invoke(folder, "generate")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    script = "import myops, torch; print(myops.square(torch.arange(300.0))[-1].item())"
    if hasattr(torch._library.triton, "_is_interpreted_triton_kernel"):
        assert python_in(folder, script).endswith("89401.0\n")
    else:
        assert "wrap_triton only works on functions" in python_in(folder, script, code=1)


@pytest.mark.gpu
def test_inductor_launches_the_triton_kernel(page):
    script = """
        import myops, torch
        from torch._inductor.utils import run_and_get_code

        x = torch.arange(300.0, device="cuda")
        y, (code,) = run_and_get_code(torch.compile(lambda x: myops.square(x) + 1), x)
        assert "def _square(" in code and "torch.ops.myops" not in code.partition("def call(")[2]
        print(y[-1].item())
        """
    assert python_in(page[0], script).endswith("89402.0\n")


@pytest.mark.toolchain
def test_a_frozen_app(page, tmp_path):
    folder, blocks = page
    assert freeze_and_run(folder, blocks["sh"][0], tmp_path).endswith("2.0\n")
