import pytest
import torch
import yaml

from corpus import registry
from support.commands import invoke


@pytest.fixture(scope="session")
def corpus_spec(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    spec = {"namespace": "corpus_ops", "abi": "python", "ops": registry.ENTRIES}
    (folder / "ops.yaml").write_text(yaml.safe_dump(spec))
    invoke(folder, "generate")
    return folder / "ops.yaml"


@pytest.fixture(autouse=True)
def one_thread():
    """Beside another test process, a second thread only waits."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)
