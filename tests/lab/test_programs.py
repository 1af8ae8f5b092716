"""Which nats-server the lab chooses. Shell scripts stand in for the servers, and a function for Debian's mirror."""

import asyncio
from pathlib import Path

import pytest
import yaml

from moorage.lab import _debian as debian
from moorage.lab import programs
from moorage.lab.errors import LabError

ROOT = Path(__file__).parents[2]
SHIPPED = programs.minor(programs.NATS_VERSION)


def install(folder, version):
    folder.mkdir(parents=True, exist_ok=True)
    (path := folder / "nats-server").write_text(f"#!/bin/sh\necho nats-server: v{version}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def suites(tmp_path, monkeypatch):
    """The version in each Debian suite that the machine reaches. None is the machine's own release."""
    versions = {}

    def unpack(names, prefix, suite=None):
        if suite not in versions:
            raise LabError("the mirror is away")
        install(prefix / "usr/sbin", versions[suite])

    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/apt-get").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("MOORAGE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("MOORAGE_NATS_SERVER", raising=False)
    monkeypatch.setattr(debian, "unpack", unpack)
    return versions


def chosen():
    return programs.nats_version(programs.nats_server())


def test_a_current_server_on_path_is_taken(suites, tmp_path, capsys):
    program = install(tmp_path / "bin", f"{programs.NATS_VERSION}.0")
    assert (programs.nats_server(), capsys.readouterr().err) == (program, "")


def test_old_servers_on_path_and_in_the_cache_are_passed_over(suites, tmp_path):
    suites[None] = "2.9.10"
    assert chosen() == (2, 9)
    install(tmp_path / "bin", "2.10.27")
    suites["testing"] = f"{programs.NATS_VERSION}.1"
    assert chosen() == SHIPPED


def test_a_server_that_is_named_is_taken_whatever_its_version(suites, tmp_path, monkeypatch):
    suites["testing"] = f"{programs.NATS_VERSION}.1"
    monkeypatch.setenv("MOORAGE_NATS_SERVER", "nats-server")
    with pytest.raises(LabError, match="MOORAGE_NATS_SERVER is nats-server, which is not a program"):
        programs.nats_server()
    install(tmp_path / "bin", "2.10.27")
    assert chosen() == (2, 10)


def test_a_newer_server_in_testing_is_taken(suites):
    suites["testing"] = "2.100.0"
    assert chosen() == (2, 100)


@pytest.mark.parametrize(("testing", "cause"), [({}, "the mirror is away"), ({"testing": "?"}, "does not run here")])
def test_without_a_current_server_it_falls_back_and_says_so(suites, tmp_path, capsys, testing, cause):
    suites |= testing | {None: "2.9.10"}
    assert chosen() == (2, 9)
    install(tmp_path / "bin", "2.10.27")
    assert chosen() == (2, 10)
    said = capsys.readouterr().err.splitlines()[-1]
    assert f"older than the tested nats-server {programs.NATS_VERSION}" in said
    assert cause in said


def test_without_any_server_it_says_what_to_install(suites):
    with pytest.raises(LabError, match=r"the mirror is away; install version 2\.9 or newer on PATH"):
        programs.nats_server()


async def test_kubernetes_can_be_fetched_from_inside_an_event_loop(suites, monkeypatch):
    async def install_from_conda(prefix, what, packages):
        await asyncio.to_thread((prefix / "bin").mkdir, parents=True)

    monkeypatch.setattr(programs, "_install_from_conda", install_from_conda)
    assert programs.kubernetes().is_dir()


def test_the_chart_and_the_compose_file_ship_the_tested_minor_version():
    chart = yaml.safe_load((ROOT / "deploy/k8s/chart/values.yaml").read_text())["nats"]["image"]
    compose = yaml.safe_load((ROOT / "deploy/compose/compose.yaml").read_text())["services"]["nats"]["image"]
    assert [programs.minor(image.rpartition(":")[2]) for image in (chart, compose)] == [SHIPPED, SHIPPED]
