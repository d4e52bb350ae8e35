import pytest

from corpus.registry import RIGHT
from opgen.verify.conformance.checks import CHECKS
from support.commands import outcomes

# Why a check may end otherwise than `ok`.
EXCUSES = {
    ("half_product", "gradgrad"): "n/a: finite differences need float32 or float64",
    ("straight_through", "grad"): "waived: straight-through on purpose",
}


@pytest.mark.parametrize("op", RIGHT)
@pytest.mark.parametrize(
    "seeds", [[0], pytest.param([1, 2, 3, 4], marks=pytest.mark.toolchain)], ids=str
)
def test_it_passes(corpus_spec, op, seeds, monkeypatch):
    # Inductor sees the same opaque call in all of these, so a few stand for the rest.
    if op not in RIGHT[::8]:
        monkeypatch.setenv("CXX", "no-compiler")
    excuses = ("n/a", "`offsets` needs a call that fills", "lacks")
    for seed in seeds:
        # The others see only the plain call, or no values.
        once = ("opcheck", "fake", "compile") if seed else ()
        checks = [check for check in CHECKS if check not in once]
        for check, outcome in outcomes(corpus_spec, op, checks=checks, seed=seed).items():
            if (op, check) in EXCUSES:
                assert outcome.startswith(EXCUSES[op, check])
            else:
                assert outcome in ("ok", "no GPU") or outcome.startswith(excuses), (check, seed)
