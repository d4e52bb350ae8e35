import pytest

from support.projects import build_and_import, copy_project


@pytest.fixture(scope="session")
def parts(tmp_path_factory):
    folder = copy_project("parts", tmp_path_factory)
    package = build_and_import(folder, "parts", {})
    package.folder = folder
    return package
