"""tests/targets has the rest."""

import pytest
import torch


@pytest.mark.torchscript
@pytest.mark.filterwarnings("ignore:.*torch.jit.* is deprecated")
def test_a_symbolic_flag_and_the_defaults_of_longer_lists(parts, tmp_path):
    def function(x):
        first, flag = parts.flagged(x, True)
        return first, flag, parts.flagged(x, flag, pad=2, by=3)[0]

    torch.jit.script(function).save(path := str(tmp_path / "saved.pt"))
    assert torch.jit.load(path)(torch.ones(())) == (12, False, 48)
