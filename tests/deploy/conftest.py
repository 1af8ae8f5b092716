import pytest

from tests.support.engine import IMAGE, docker_engine


@pytest.fixture(scope="session")
def engine(tmp_path_factory):
    with docker_engine(tmp_path_factory.mktemp("engine")) as engine:
        yield engine


@pytest.fixture(scope="session")
def image(engine):
    engine.build()
    engine.docker("save", "--output=/shared/image.tar", IMAGE)
    return engine.shared / "image.tar"
