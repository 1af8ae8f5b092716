"""deploy/compose, built and run by a real Docker engine. The engine's namespaces play the host."""

import asyncio
import json
import re
import time
from contextlib import closing
from http.client import HTTPConnection

import pytest

from moorage.lab import programs
from tests.support.answers import Answer, assert_no_cpu_shared
from tests.support.manifests import lsr, node, pod
from tests.support.site import shell
from tests.support.waiting import eventually

SERVICES = {"nats", "lab", "watcher", "planner", "allocator", "binder", "registrar", "enforcer", "auditor"}


@pytest.fixture(scope="module")
def stack(engine):
    engine.stand_in_for_nats()
    try:
        engine.compose("up", "--wait")
        engine.compose("cp", "lab:/var/lib/moorage/host.kubeconfig", "/shared/kubeconfig")
        asyncio.run(eventually(lambda: "every example is bound" in engine.compose("logs", "lab"), 180))
        yield engine
        assert "Traceback" not in engine.compose("logs")
    finally:
        print(engine.compose("logs", "--tail=15"))
        engine.compose("down", "--volumes")


def kubectl(stack, *arguments):
    """From the host, through the published port."""
    return stack.box.run(f"{stack.contexts['programs']}/kubectl", "--kubeconfig=/shared/kubeconfig", *arguments)


def pods(stack):
    answers = map(Answer, json.loads(kubectl(stack, "get", "pods", "--output=json"))["items"])
    return {answer.name: answer for answer in answers}


def containers(stack):
    found = json.loads(stack.docker("inspect", *stack.compose("ps", "--quiet").split()))
    return {each["Config"]["Labels"]["com.docker.compose.service"]: each for each in found}


def ask_dashboard(stack, path, token=""):
    def ask():
        with closing(HTTPConnection("127.0.0.1", 8470, timeout=30)) as connection:
            connection.request("GET", path, headers={"Authorization": f"Bearer {token}"} if token else {})
            answer = connection.getresponse()
            return answer.status, answer.read().decode()

    return stack.namespace.call(ask)


def test_every_service_is_healthy_and_only_the_enforcer_has_privileges(stack):
    running = containers(stack)
    health = {name: (each["State"]["Health"]["Status"], each["RestartCount"]) for name, each in running.items()}
    assert health == dict.fromkeys(SERVICES, ("healthy", 0))

    def rights(container):
        status = stack.box.run("cat", f"/proc/{container['State']['Pid']}/status")
        return int(re.search(r"Uid:\s+(\d+)", status)[1]), int(re.search(r"CapEff:\s+(\w+)", status)[1], 16)

    net_admin = 1 << 12
    assert {name: rights(each) for name, each in running.items()} == dict.fromkeys(SERVICES, (65532, 0)) | {
        "enforcer": (0, net_admin)
    }
    listening = {line.split()[3] for line in shell(stack.namespace, "ss -Hltn").splitlines()}
    assert listening == {"127.0.0.1:4222", "127.0.0.1:8470", "127.0.0.1:16443"}


def test_the_examples_are_scheduled(stack):
    answers = pods(stack)
    assert {name: each.reason for name, each in answers.items() if not each.node} == {
        "encoder-3": "Unschedulable",
        "typo": "InvalidSpec",
        "vision-3": "WaitingForQuota",
    }
    assert [(answers[name].node, answers[name].cpus) for name in ("encoder-1", "encoder-2")] == [
        ("small", "0-4"),
        ("small", "8-12"),
    ]
    assert_no_cpu_shared(answers.values())
    claims = json.loads(kubectl(stack, "get", "resourceclaims", "--output=json"))["items"]
    assert {user["name"] for claim in claims for user in claim["status"]["reservedFor"]} == {
        *("training", "notebook-1", "notebook-2", "worker-1", "worker-2")
    }
    assert "encoder-3" in stack.compose("exec", "-T", "lab", "kubectl", "get", "pods")
    assert "no single zone has room" in stack.compose("exec", "-T", "lab", "moorage", "explain", "encoder-3")


def test_the_dashboard_takes_the_token_that_it_printed(stack):
    token = re.search(r"http://127\.0\.0\.1:8470/#token=(\w+)", stack.compose("logs", "auditor"))[1]
    assert [ask_dashboard(stack, path)[0] for path in ("/", "/api/pending")] == [200, 401]
    status, text = ask_dashboard(stack, "/api/pending", token)
    assert (status, "encoder-3" in text) == (200, True)


async def test_the_enforcer_shapes_its_own_container_and_nothing_else(stack):
    kubectl(stack, "annotate", "node", "container", "node.koordinator.sh/network-bandwidth=20M")
    await eventually(lambda: "egress of eth0 at 19 Mbit/s" in stack.compose("logs", "enforcer"))
    running = containers(stack)
    gateway = running["enforcer"]["NetworkSettings"]["Networks"]["moorage_default"]["Gateway"]
    size = 5_000_000

    def receive(listener):
        with listener.accept()[0] as connection, connection.makefile("rb") as stream:
            start = time.monotonic()
            assert len(stream.read()) == size
            return 8 * size / (time.monotonic() - start)

    with stack.namespace.socket() as listener:
        listener.bind((gateway, 0))
        listener.listen()
        listener.settimeout(60)
        send = f"import socket; socket.create_connection({listener.getsockname()}).sendall(bytes({size}))"
        rate, _ = await asyncio.gather(
            asyncio.to_thread(receive, listener),
            asyncio.to_thread(stack.compose, "exec", "-T", "enforcer", "python3", "-c", send),
        )
    print(f"{rate / 1e6:.1f} Mbit/s")
    assert rate < 22e6

    def is_shaped(pid):
        return "htb" in stack.box.run("nsenter", f"--target={pid}", "--net", "tc", "qdisc", "show")

    assert [name for name, each in running.items() if is_shaped(each["State"]["Pid"])] == ["enforcer"]
    assert not is_shaped(1)
    assert not shell(stack.namespace, "ip link show type ifb; nft list tables | grep moorage || true")
    assert (running["enforcer"]["Mounts"], "pinning is Off" in stack.compose("logs", "enforcer")) == ([], True)


async def test_a_health_check_names_the_cause_and_the_cluster_outlasts_its_containers(stack):
    before = {name: (each.node, each.cpus) for name, each in pods(stack).items() if name != "web"}
    kubectl(stack, "delete", "pod", "web")
    stack.compose("stop", "nats")
    check = "exec", "-T", "binder", "sh", "-c", '"$@" || echo failed', "-"
    check += tuple(containers(stack)["binder"]["Config"]["Healthcheck"]["Test"][1:])
    await eventually(lambda: re.fullmatch(r"binder: .*NATS.*\nfailed\n", stack.compose(*check)))

    stack.compose("down")
    stack.compose("up", "--wait")
    assert {name: (each.node, each.cpus) for name, each in pods(stack).items()} == before
    (stack.shared / "late.json").write_text(json.dumps(lsr("late", 2) | {"apiVersion": "v1"}))
    kubectl(stack, "create", "--filename=/shared/late.json")
    await eventually(lambda: pods(stack)["late"].cpus)
    assert_no_cpu_shared(pods(stack).values())


@pytest.mark.timeout(900)
async def test_the_current_nats_carries_a_backlog_of_1000_pods(stack):
    """The pods precede the planner, so that readers meet full batches. They stay, so it is last."""
    for service in ("nats", "lab"):
        version = stack.compose("exec", "-T", service, "nats-server", "--version")
        assert programs.minor(version) >= programs.minor(programs.NATS_VERSION)

    def bound():
        selectors = "--namespace=backlog", "--field-selector=spec.nodeName!="
        return len(kubectl(stack, "get", "pods", *selectors, "--output=name").split())

    def create(*items):
        (stack.shared / "items.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
        kubectl(stack, "create", "--validate=false", "--filename=/shared/items.json")

    pool = {"example.com/pool": "backlog"}
    stack.compose("stop", "planner")
    create(
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "backlog"}},
        *(node(f"backlog-{number}", labels=pool) for number in range(20)),
        *(pod(f"p{number}", "10m", namespace="backlog", nodeSelector=pool) for number in range(1000)),
    )
    assert bound() == 0
    earlier, start = set(stack.compose("logs").splitlines()), time.monotonic()
    stack.compose("start", "planner")
    while (count := bound()) < 1000:
        assert time.monotonic() - start < 300, f"only {count} pods were bound"
        await asyncio.sleep(2)
    print(f"1,000 pods bound {time.monotonic() - start:.0f} s after the planner's container was started")
    warnings = [line for line in stack.compose("logs").splitlines() if line not in earlier and "WARNING" in line]
    print(*warnings, sep="\n")
    assert [line for line in warnings if "stopped delivering" in line] == []
