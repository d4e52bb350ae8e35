"""Checks run in full float32, and leave torch's precision settings as they found them."""

import json
import sys

from support.projects import ROOT, run


def test_every_way_to_set_the_precision():
    report = json.loads(run(sys.executable, "-W", "ignore", ROOT / "tests/support/precision.py"))
    assert len(report) > 50
    for way, seen in report.items():
        before, inside, after = seen["before"], seen["inside"], seen["after"]
        assert after == before, way
        assert {inside[name] for name in inside if name.endswith("fp32_precision")} == {"ieee"}, way
        assert inside["get_float32_matmul_precision()"] == "highest", way
        assert inside["backends.cuda.matmul.allow_tf32"] is False, way
        cudnn = "backends.cudnn.allow_tf32"
        assert inside[cudnn] is False or inside[cudnn] == before[cudnn] == "raises", way
        assert seen["cleared after"] == seen["cleared before"], way
