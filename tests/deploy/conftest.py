import pytest

from tests.support.engine import docker_engine


@pytest.fixture(scope="session")
def engine(tmp_path_factory):
    with docker_engine(tmp_path_factory.mktemp("engine")) as engine:
        yield engine
