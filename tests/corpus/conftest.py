from functools import cache

import pytest
import torch
import yaml

from corpus import registry
from opgen import testing
from support.commands import invoke

_load_project = cache(testing.load_project)


@pytest.fixture(scope="session")
def corpus_spec(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    spec = {"namespace": "corpus_ops", "abi": "python", "ops": registry.ENTRIES}
    (folder / "ops.yaml").write_text(yaml.safe_dump(spec))
    invoke(folder, "generate")
    return folder / "ops.yaml"


@pytest.fixture(autouse=True)
def read_once(monkeypatch):
    """Reading the whole corpus takes longer than checking one of its ops."""
    monkeypatch.setattr(testing, "load_project", _load_project)


@pytest.fixture(autouse=True)
def one_thread():
    """Beside another test process, a second thread only waits."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)
