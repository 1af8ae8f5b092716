"""A small disk that a test can fill."""

from contextlib import ExitStack

import pytest

from loadtests.rig.disk import small_disk
from tests.support.needs import need


@pytest.fixture(name="disk")
def disk_fixture(tmp_path):
    with ExitStack() as stack:
        try:
            disk = stack.enter_context(small_disk(tmp_path / "disk"))
        except OSError as error:
            need(False, f"a mount namespace: {error}")
        yield disk
