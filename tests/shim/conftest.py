from functools import cache

import pytest

from shim.harness import Build, Runner

SANITIZERS = {"shipped": "", "asan": "address,undefined", "tsan": "thread"}
SLOW = pytest.mark.slow


@pytest.fixture(scope="session")
def build_named(tmp_path_factory):
    return cache(lambda name: Build(tmp_path_factory.mktemp(name), SANITIZERS[name]))


@pytest.fixture
def run(build_named, sim_env):
    return Runner(build_named("shipped"), sim_env)


@pytest.fixture(params=["shipped", *(pytest.param(name, marks=SLOW) for name in ("asan", "tsan"))])
def run_each_build(request, build_named, sim_env):
    return Runner(build_named(request.param), sim_env)
