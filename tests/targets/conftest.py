"""Every test in this folder that takes `zoo` runs under each target, with the same expectations."""

import importlib
from functools import cache

import pytest

from support.targets import ABIS, build_project


@pytest.fixture(scope="session")
def built(tmp_path_factory, quick_build):
    return cache(lambda target, name: build_project(target, name, tmp_path_factory, quick_build))


@pytest.fixture(params=ABIS)
def target(request):
    return request.param


@pytest.fixture
def zoo(built, target):
    return built(target, "zoo")


@pytest.fixture(params=["native", "stable", "python"])
def forms(built, request):
    return built(request.param, "forms")


@pytest.fixture(params=["native", "stable", "python"])
def whole(built, request):
    return built(request.param, "whole")


@pytest.fixture(params=["native", "stable", "python"])
def edges(built, request):
    return built(request.param, "edges")


@pytest.fixture(params=["native", "stable", "python"])
def tuned(built, request):
    return built(request.param, "tuned")


@pytest.fixture
def plain(whole):
    return importlib.import_module("whole_plain")
