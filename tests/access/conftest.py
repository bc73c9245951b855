import pytest

from access.known import NAMES, compile_image
from apex_gpu.services.scheduler.access.batch import Request, answer
from apex_gpu.services.scheduler.access.cache import Cache


@pytest.fixture(scope="session")
def cubin(tmp_path_factory):
    return compile_image(tmp_path_factory.mktemp("cubin"), "-cubin", "-arch=sm_90")


@pytest.fixture(scope="session")
def results(cubin, tmp_path_factory):
    request = Request(cubin.read_bytes(), 90, tuple(NAMES))
    return answer([request], Cache(tmp_path_factory.mktemp("cache")))[0]


@pytest.fixture
def analyse(tmp_path):
    def run(image, names=NAMES, architecture=90, simulated=False):
        request = Request(image, architecture, tuple(names), simulated)
        return answer([request], Cache(tmp_path / "cache"))[0]

    return run
