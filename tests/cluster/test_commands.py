import json
import re
import signal
import socket

import aiohttp
import psutil
import pytest

from moorage.lab import shaped
from moorage.lab.processes import LOOPBACK, free_ports
from tests.support.claims import device_class, gpus, pool, with_claim
from tests.support.cluster import PATHS, said
from tests.support.manifests import lsr, node, pod
from tests.support.telemetry import Probe
from tests.support.waiting import eventually


def alive(processes):
    def lives(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [process for process in processes if lives(process)]


async def test_run_starts_its_own_nats_server_keeps_it_running_and_keeps_its_log(cluster, tmp_path):
    await cluster.add_node()
    flag = f"--data-dir={tmp_path / 'my data'}"
    with socket.create_server((LOOPBACK, 0)) as taken:
        address = f"{LOOPBACK}:{taken.getsockname()[1]}"
        process = cluster.start("run", flag, f"--dashboard={address}", own_nats=True)
        assert (await cluster.submit(lsr("a", 2))).cpus == "0-1"
    await said(process, f"the dashboard is at http://{address}/")
    status, output = await cluster.command("run", flag, f"--kubeconfig={cluster.plane.kubeconfig}")
    assert (status, "another `moorage run` is using it" in output) == (1, True)

    [server] = psutil.Process(process.pid).children()
    server.kill()
    assert (await cluster.submit(lsr("b", 2))).cpus == "2-3"
    servers = psutil.Process(process.pid).children()
    assert (process.stop(grace_seconds=30), alive(servers)) == (0, [])
    assert "no demo or `moorage run` is running" in (await cluster.command("explain", "b"))[1]

    process.start()
    assert (await cluster.submit(lsr("c", 2))).cpus == "4-5"
    assert "the only candidate" in (await cluster.command("explain", "b"))[1]


async def test_on_runs_own_server_only_the_login_writes_and_all_else_works_without_it(cluster, tmp_path):
    await cluster.add_node()
    await cluster.create(node("bare", unschedulable=True))
    run = cluster.start("run", f"--data-dir={tmp_path / 'data'}", "--dashboard=off", own_nats=True)
    assert (await cluster.submit(lsr("a", 2))).cpus == "0-1"
    url, *login = re.search(r"nats-server at (\S+),.*\n.* pass (\S+) (\S+)", run.log.read_text()).groups()
    nats, kubeconfig = f"--nats={url}", f"--kubeconfig={cluster.plane.kubeconfig}"

    cluster.start("enforcer", nats, "--node=bare", "--interface=none", *shaped.apart(cluster.folder), own_nats=True)
    await eventually(lambda: cluster.events("bare", "HardwareUnknown"))
    (manifest := tmp_path / "b.json").write_text(json.dumps(lsr("b", 2) | {"apiVersion": "v1"}))
    for arguments, words in (
        (("explain", "a"), "the only candidate"),
        (("events",), "PinningReported"),
        (("replay", "--json"), "bare"),
        (("plan", "-f", str(manifest)), "2-3"),
        (("top", "--json"), "bare"),
        (("doctor", "cluster", kubeconfig), "log"),
    ):
        status, output = await cluster.command(*arguments, nats)
        assert (status, words in output) == (0, True), output

    await said(cluster.start("binder", nats, own_nats=True), "needs a login; pass --nats-user and --nats-password-file")
    probe = Probe()
    binder = cluster.start("binder", nats, *login, f"--metrics={LOOPBACK}:{probe.port}", own_nats=True)
    await eventually(lambda: probe.answers("/readyz", 200))
    password = (tmp_path / "data/nats-password").read_text().strip()
    assert password not in run.log.read_text() + binder.log.read_text()


async def test_an_unreachable_api_server_or_bus_is_one_line_and_is_retried(cluster, proxy):
    config = json.loads(cluster.plane.kubeconfig.read_text())
    config["clusters"][0]["cluster"]["server"] = nowhere = f"https://{LOOPBACK}:{free_ports(1)[0]}"
    (cluster.folder / "nowhere").write_text(json.dumps(config))
    cluster.nats.process.stop()
    lost, waiting = cluster.start("planner", kubeconfig=cluster.folder / "nowhere"), cluster.start("run")
    await said(waiting, f"moorage.binder: cannot reach NATS at {cluster.nats.url}: connection refused; trying again")
    await said(lost, f"cannot reach the API server at {nowhere}: connection refused; trying again")
    cluster.nats.process.start()
    await cluster.add_node()
    await cluster.create(lsr("p", 2))
    await cluster.bound("p")
    assert (lost.running, len(lost.log.read_text().splitlines())) == (True, 1)


async def test_missing_rbac_is_named_and_the_shipped_role_is_enough(cluster, pytestconfig):
    await cluster.add_node()
    await cluster.create({"kind": "ServiceAccount", "metadata": {"name": "moorage"}})
    issued = await cluster.client.request("POST", PATHS["ServiceAccount"] + "/moorage/token", {"spec": {}})
    kubeconfig = cluster.plane.write_kubeconfig(
        cluster.folder / "limited", {"token": json.loads(issued)["status"]["token"]}
    )
    process = cluster.start("run", kubeconfig=kubeconfig)
    await said(process, 'cannot get resource "leases"')
    await said(process, "Check Moorage's RBAC rules; trying again")

    status, output = await cluster.command(
        "doctor", "cluster", f"--kubeconfig={kubeconfig}", f"--nats={cluster.nats.url}"
    )
    assert (status, "Fix: apply deploy/k8s/rbac.yaml" in output) == (1, True)
    assert "this user may not get deviceclasses" in output

    await cluster.plane.kubectl("apply", "-f", str(pytestconfig.rootpath / "deploy/k8s/rbac.yaml"))
    await cluster.plane.kubectl(
        "create", "clusterrolebinding", "test", "--clusterrole=moorage", "--serviceaccount=default:moorage"
    )
    assert (await cluster.submit(lsr("fits", 2))).cpus == "0-1"
    assert (await cluster.submit(lsr("too-large", 16))).refused
    await eventually(lambda: cluster.events("fits", "Scheduled"))
    status, output = await cluster.command("doctor", "cluster", "--json", f"--kubeconfig={kubeconfig}")
    warnings = {each["check"]: each["found"] for each in json.loads(output) if each["verdict"] != "ok"}
    assert (status, warnings.keys()) == (0, {"APIs", "not obeyed"})
    assert warnings["not obeyed"].startswith("this user may not list configmaps in kube-system")  # by design
    config = [{"opaque": {"driver": "example.com", "parameters": {"b": 1, "a": 2}}}]
    await cluster.create(device_class(extendedResourceName="example.com/gpu", config=config), pool("n", gpus(2)))
    await cluster.create(*with_claim(pod("claims"), config=config), pod("extended", more={"example.com/gpu": 1}))
    assert [(await cluster.bound(name)).node for name in ("claims", "extended")] == ["n", "n"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "--kubeconfig=/no/such/file"], "there is no kubeconfig at /no/such/file"),
        (["run", "--kubeconfig={broken}"], "line 2 is not valid YAML"),
        (["run", "--retention=soon"], "'soon' is not a duration"),
        (["binder", "--nats=http://[x"], "nats://HOST:PORT"),
        (["auditor", "--nats={nats}", "--dashboard=0.0.0.0:8470"], "set MOORAGE_DASHBOARD_TOKEN"),
        (["explain", "a/b/c"], "write NAMESPACE/POD"),
        (["explain", "a/b", "--nats={nats}"], "holds no Moorage log"),
    ],
)
async def test_a_bad_command_line_names_its_cause(cluster, arguments, words):
    (broken := cluster.folder / "broken").write_text("a: 1\ntoken: hunter2: x\n")
    status, output = await cluster.command(*(part.format(broken=broken, nats=cluster.nats.url) for part in arguments))
    assert (status != 0, words in output, "Traceback" in output or "hunter2" in output) == (True, True, False)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
async def test_the_demo_can_be_questioned_and_leaves_no_process_behind(cluster, ending):
    demo = cluster.start("demo", own_nats=True)
    await said(demo, "export KUBECONFIG=")
    assert "zone 0  CC CC C· ··" in demo.log.read_text()
    assert "the pod needs 4 in one zone" in (await cluster.command("explain", "default/encoder-3"))[1]
    url = re.search(r"The dashboard is at (\S+)", demo.log.read_text())[1]
    async with aiohttp.request("GET", f"{url}api/summary") as response:
        assert (await response.json())["summary"]["pending_by_reason"] == {
            "Unschedulable": 1,
            "InvalidSpec": 1,
            "WaitingForQuota": 1,
        }
    children = psutil.Process(demo.pid).children(recursive=True)
    assert len(children) == 4
    demo.send(ending)
    await eventually(lambda: not demo.running and not alive(children))
