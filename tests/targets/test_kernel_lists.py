import re
import sys
import threading
from unittest import SkipTest

import pytest
import torch
from torch.testing import assert_close

from opgen.testing import cases
from support.commands import invoke, outcomes
from support.projects import run
from support.transforms import BACKWARD, FORWARD


def ones(*shape, dtype=torch.float32):
    return torch.ones(shape, dtype=dtype)


def error_of(function, *arguments, kind=RuntimeError):
    with pytest.raises(kind) as raised:
        function(*arguments)
    return str(raised.value).partition("_")[2]  # less the target, which starts the namespace


@pytest.mark.parametrize(
    ("arguments", "number"),
    [
        ((ones(5, 2),), 200),
        ((ones(5, 2), True), 210),
        ((ones(5, 4), False, ones(4)), 400),
        ((ones(5, 4), True), 410),
        ((ones(5, 8),), 1),
        ((ones(3, 3),), 3),
        ((ones(7, 3), False, ones(2)), 4),
        ((ones(3, 4, dtype=torch.float64),), 3),
        ((ones(3, 4), False, ones(4).double()), 3),
        ((ones(8, 3).t(),), 3),
    ],
)
def test_the_first_kernel_that_fits_runs(tuned, arguments, number):
    assert tuned.which(*arguments) == number


def test_if_none_fits_the_error_has_each_ones_reason(tuned):
    assert error_of(tuned.which, ones(8, 5).double().t()) == (
        "tuned::which: no kernel fits this call on cpu:\n"
        "  fixed requires T in (float32), but T = float64\n"
        "  wide requires x.is_contiguous(), but x = float64[5, 8] with strides [1, 5]:"
        " it reads whole vectors\n"
        "  on_gpu requires capability() >= 80, but capability() = 0\n"
        "  biased requires N == 7 and M > 1, but N = 5\n"
        "  short requires N <= 3, but N = 5"
    )
    assert "fixed requires D in (2, 4), but D = 3\n" in error_of(tuned.which, ones(5, 3))


def test_a_list_mixes_languages_and_passes_over_what_is_not_installed(tuned):
    assert [tuned.which_mixed(ones(count)).item() for count in (1, 2, 3)] == [1, 3, 4]
    assert error_of(tuned.which_mixed, ones(4)).startswith(
        "tuned::which.mixed: no kernel fits this call on cpu:\n  first requires N == 1, but N = 4\n"
    )
    assert tuned.which_mixed(torch.ones(4, device="meta")).is_meta


def test_a_module_that_is_installed_and_broken_raises(tuned):
    message = error_of(tuned.which_mixed, ones(5), kind=ImportError)
    assert "needs tuned_broken, which is installed but fails to import" in message
    assert "what_it_needs_in_turn" in message


def test_use_kernels_nests_and_ends(tuned):
    x = ones(2, 4)
    with tuned.use_kernels(which="short", which_mixed="third"):
        assert (tuned.which(x), tuned.which_mixed(ones(1))) == (3, 4)
        with pytest.raises(KeyError), tuned.use_kernels(which_mixed="second"):
            assert (tuned.which(x), tuned.which_mixed(ones(1))) == (3, 3)
            raise KeyError
        assert tuned.which_mixed(ones(1)) == 4
    assert (tuned.which(x), tuned.which_mixed(ones(1))) == (400, 1)


def test_blocks_may_end_in_any_order(tuned):
    first, second = tuned.use_kernels(which_mixed="third"), tuned.use_kernels(which_mixed="second")
    first.__enter__(), second.__enter__()
    first.__exit__(None, None, None)
    assert tuned.which_mixed(ones(1)) == 3
    second.__exit__(None, None, None)
    assert tuned.which_mixed(ones(1)) == 1


def test_use_kernels_holds_in_other_threads(tuned):
    found = []
    with tuned.use_kernels(which="short"):
        thread = threading.Thread(target=lambda: found.append(tuned.which(ones(2, 4)).item()))
        thread.start()
        thread.join()
    assert found == [3]


@pytest.mark.parametrize(
    ("op", "name", "x", "why"),
    [
        ("which", "short", ones(5, 2), "requires N <= 3, but N = 5"),
        ("which_mixed", "first", ones(2), "requires N == 1, but N = 2"),
        ("which_mixed", "absent", ones(1), "needs no_such_module.kernels, which is not installed"),
        ("which_mixed", "any_device", ones(1), "is not for cpu"),
    ],
)
def test_a_chosen_kernel_that_does_not_fit_raises(tuned, op, name, x, why):
    with tuned.use_kernels(**{op: name}):
        message = error_of(getattr(tuned, op), x)
    assert message.endswith(f": the kernel {name} was chosen, but it {why}")


def test_use_kernels_refuses_what_there_is_not(tuned):
    with pytest.raises(
        ValueError, match=r"has no kernel 'fast'\. It has fixed, wide, on_gpu, biased"
    ):
        tuned.use_kernels(which="fast")
    with pytest.raises(TypeError, match="doubled"):
        tuned.use_kernels(doubled="fast")


def test_a_compiled_graph_does_not_hold_the_choice(tuned):
    torch.compiler.reset()
    which = torch.compile(lambda x: tuned.which(x) + 0, dynamic=True, backend="aot_eager")
    assert which(ones(3, 4)) == 400
    with torch.compiler.set_stance("fail_on_recompile"):
        assert (which(ones(3, 9)), which(ones(3, 5))) == (1, 3)
        with tuned.use_kernels(which="short"):
            assert which(ones(3, 4)) == 3


def test_use_kernels_inside_compiled_code(tuned):
    def function(x):
        before = tuned.which(x)
        with tuned.use_kernels(which="short"):
            inside = tuned.which(x)
        return torch.stack([before, inside, tuned.which(x)])

    torch.compiler.reset()
    assert torch.compile(function, backend="aot_eager")(ones(3, 4)).tolist() == [400, 3, 400]


def test_the_environment_chooses(tuned):
    name = tuned.__name__
    script = (
        f"import torch, {name} as m; print(m.which(torch.ones(2, 4)), m.which_mixed(torch.ones(1)))"
    )
    setting = f"other::op=x, {name}::which=short,{name}::which.mixed=third"
    env = {"PYTHONPATH": str(tuned.spec.parent / "python"), "OPGEN_KERNELS": setting}
    assert "tensor(3.) tensor(4.)" in run(sys.executable, "-c", script, env=env)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("which=short", "Write it like myops::attend=triton"),
        ("{}::which", "Write it like myops::attend=triton"),
        ("{}::which=long", "has no kernel 'long'"),
        ("{}::witch=short", "only these ops have a list of kernels: which, which.mixed, product"),
    ],
)
def test_a_wrong_environment_is_refused(tuned, monkeypatch, setting, message):
    monkeypatch.setenv("OPGEN_KERNELS", setting.format(tuned.__name__))
    generated = tuned._generated._ops
    with pytest.raises(ImportError, match=message):
        generated.choose_from_environment(generated.library)


@pytest.mark.parametrize("how", [*BACKWARD, *FORWARD])
def test_under_transforms(tuned, how):
    observe = (BACKWARD | FORWARD)[how]
    for shape in ((5, 4), (2, 3), (5, 3)):  # one for each kernel
        inputs = torch.randn(shape), torch.randn(shape)
        assert_close(observe(tuned.product, *inputs), observe(torch.mul, *inputs))


def test_the_reference_of_a_list_gives_no_warning(tuned, recwarn):
    x, out = torch.randn(5, 3), torch.empty(5, 3)
    assert tuned.product(x, x, out=out) is out
    assert_close(out, x * x)
    assert not recwarn.list


def test_check_lists_the_kernels(tuned):
    output = invoke(tuned.spec.parent, "check")
    assert re.search(r"product +CPU +fixed +.* T in \(float32, float64\); D in \(4, 16\)\n", output)
    assert re.search(r"product +CPU +reference +reference +always\n", output)
    assert "N <= 3; math is installed; no_such_module.kernels is installed" in output


def test_each_kernel_passes_the_checks(tuned):
    checks = ["runs", "strided", "autocast", "grad", "vmap", "reference"]
    for kernel in ("fixed", "few"):
        found = outcomes(tuned.spec, "product", kernels=[kernel], checks=checks)
        assert found == dict.fromkeys(checks, "ok")


def test_a_kernel_that_cannot_run_here_is_skipped(tuned):
    wide, on_gpu = cases(tuned.spec, ops=["which"], kernels=["wide", "on_gpu"], checks=["runs"])
    wide.run()
    with pytest.raises(SkipTest, match=r"the kernel requires capability\(\) >= 80"):
        on_gpu.run()
