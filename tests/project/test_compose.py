"""What can be told of deploy/compose without an engine. tests/deploy runs it."""

import re
from pathlib import Path

import pytest
import typer
import yaml

from moorage.cli.main import app

ROOT = Path(__file__).parents[2]
TEXT = (ROOT / "deploy/compose/compose.yaml").read_text()
SERVICES = yaml.safe_load(re.sub(r"\$\{\w+:-(\w*)\}", r"\1", TEXT))["services"]
COMMANDS = typer.main.get_command(app).commands


def variables(*commands):
    return {flag.envvar for command in commands for flag in command.params}


def test_ports_are_published_on_loopback_only():
    ports = [port for service in SERVICES.values() for port in service.get("ports", ())]
    assert [port.split(":")[0] for port in ports] == ["127.0.0.1"] * 3


def test_compose_and_the_chart_run_the_same_nats():
    values = yaml.safe_load((ROOT / "deploy/k8s/chart/values.yaml").read_text())
    assert SERVICES["nats"]["image"] == values["nats"]["image"]


def test_every_image_of_a_third_party_is_named_with_its_registry():
    """CRI-O refuses a short name that more than one of its registries could hold."""
    files = [ROOT / "Dockerfile", *(ROOT / "deploy").rglob("*.yaml"), *(ROOT / "examples").glob("*.yaml")]
    images = {name for path in files for name in re.findall(r'(?:image: "?|BASE=)(\w[\w./-]*)', path.read_text())}
    theirs = {f"docker.io/library/{name}" for name in ("nats", "python", "busybox")}
    assert images == theirs | {"moorage", "moorage-lab"}


def test_no_container_reaches_into_the_host():
    for service in SERVICES.values():
        assert not service.keys() & {"network_mode", "pid", "ipc", "cgroup", "privileged", "devices"}
        assert all(re.match(r"\w+:", volume) for volume in service.get("volumes", ()))
    assert {name: each["cap_add"] for name, each in SERVICES.items() if "cap_add" in each} == {
        "enforcer": ["NET_ADMIN"]
    }


@pytest.mark.parametrize("name", sorted(SERVICES.keys() - {"nats"}))
def test_each_command_takes_its_flags_and_variables(name, monkeypatch):
    (word, *flags), environment = SERVICES[name]["command"], SERVICES[name]["environment"]
    for variable, value in environment.items():
        monkeypatch.setenv(variable, value or "")
    COMMANDS[word].make_context(word, flags)
    also = [COMMANDS["explain"]] if name == "lab" else []  # for `docker compose exec lab moorage explain`
    assert environment.keys() <= variables(COMMANDS[word], *also)


def test_the_variables_of_the_image_exist_and_those_of_compose_are_documented():
    assert set(re.findall(r"MOORAGE_\w+", (ROOT / "Dockerfile").read_text())) <= variables(COMMANDS["lab"])
    page = (ROOT / "docs/compose.md").read_text()
    assert [name for name in re.findall(r"\$\{(\w+)", TEXT) if f"`{name}`" not in page] == []


@pytest.mark.parametrize(
    ("flag", "complaint"),
    [
        ("--listen=lab:6443", "not an IPv4 address"),
        ("--listen=0.0.0.0", "not an address"),
        ("--share=kubeconfig", "FILE=https://HOST:PORT"),
        ("--real-node=Big", "not a name"),
    ],
)
def test_the_lab_refuses_bad_flags(flag, complaint):
    with pytest.raises(typer.BadParameter, match=complaint):
        COMMANDS["lab"].make_context("lab", [flag])
