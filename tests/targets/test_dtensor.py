"""tests/integrations has the placements. This has the kernels and autograd of each target."""

import sys

from support.projects import ROOT, run


def test_sharded_and_gathered_calls(whole):
    env = {"PYTHONPATH": f"{whole.spec.parent}/python:{ROOT}/tests", "PACKAGE": whole.__name__}
    scripts = ROOT / "tests/support/ranks.py", ROOT / "tests/targets/on_ranks.py"
    output = run(sys.executable, "-P", *scripts, 2, env=env)
    assert "sharded is quiet" in output and "gathered sends" in output
    assert "overwritten is quiet" in output


def test_lists_layouts_and_reuse(tuned):
    env = {"PYTHONPATH": f"{tuned.spec.parent}/python:{ROOT}/tests", "PACKAGE": tuned.__name__}
    scripts = ROOT / "tests/support/ranks.py", ROOT / "tests/targets/tuned_on_ranks.py"
    assert run(sys.executable, "-P", *scripts, 2, env=env).count("is quiet and right") == 2 * 6
