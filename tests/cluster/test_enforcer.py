"""What the enforcer installs, repairs and removes, and that no failure of it cuts the node off."""

import ctypes
import json
import os
import re
import signal
import sys

import pytest

from moorage.bus.connection import Bus
from moorage.events.nodes import TrafficReported
from moorage.lab import shaped
from moorage.lab.processes import Process
from moorage.lab.traffic import between
from moorage.model.desired import Enforcement
from moorage.model.network import Level
from tests.support.auditing import auditor
from tests.support.browser import browser
from tests.support.cluster import said
from tests.support.site import CLASSES, MEBIBYTE, SHARED, USUAL
from tests.support.waiting import eventually

LIMIT = "kubernetes.io/egress-bandwidth"


def bands(site, device):
    classes = site.classes(device)
    return {name: classes[minor][1:3] for name, minor in CLASSES.items() if minor in classes}


async def test_nothing_is_installed_until_it_is_asked_for_and_all_goes_when_it_no_longer_is(site):
    site.shell("ip link set up0 down; ip link add \"$(printf 'x\\377')\" type bridge")
    site.start_enforcer("--interface=up0", "--check-interval=1h")
    await site.pod("batch", "BE")
    await site.configure(shaped.config_data("500M", None, None))
    await site.reported(lambda report: report.state is Enforcement.OFF)
    assert site.is_untouched()

    site.shell("ip link set up0 up")
    await site.configure()
    await site.enforced(1)
    assert bands(site, "up0") == {
        "root": ("475Mbit", "475Mbit"),
        "SYSTEM": ("175Mbit", "475Mbit"),
        "LS": ("250Mbit", "475Mbit"),
        "BE": ("50Mbit", "300Mbit"),
    }
    assert bands(site, site.ifb()) == {
        "root": ("425Mbit", "425Mbit"),
        "SYSTEM": ("220Mbit", "425Mbit"),
        "LS": ("200Mbit", "425Mbit"),
        "BE": ("5Mbit", "425Mbit"),
    }
    for total, root in (("40G", "38Gbit"), ("100G", "95Gbit")):  # openvswitch/ovs-issues#189
        await site.configure(shaped.config_data(total, {}, {"egressLimit": total[:-1] + "00M"}))
        await eventually(lambda root=root: bands(site, "up0")["root"] == (root, root))
        assert int(site.classes()[CLASSES["root"]].burst.removesuffix("b")) > MEBIBYTE

    await site.cluster.client.request("DELETE", shaped.CONFIG_MAPS)
    await site.reported(lambda report: report.state is Enforcement.OFF)
    assert site.is_untouched()


async def test_a_limit_alone_takes_the_nics_speed_and_slows_nothing_else(site):
    """kubernetes/kubernetes#70014 and #90838: the unit, and a burst that is neither nothing nor seconds long."""
    site.start_enforcer()
    await site.pod("limited", "BE", {LIMIT: "1M"})
    await site.enforced(1)
    [leaf] = site.own_leaves().values()
    assert (leaf.ceil, leaf.burst, leaf.parent) == ("1Mbit", "3200b", CLASSES["SYSTEM"])
    assert (bands(site, "up0")["root"], site.shell("ip link show type ifb")) == (("10Gbit", "10Gbit"), "")


async def test_a_change_or_a_restart_touches_only_what_differs(site):
    """With kubeovn/kube-ovn#1788: a limit does not outlive its annotation."""
    enforcer = site.start_enforcer()
    others = {name: await site.pod(name, "BE", {LIMIT: "200M"}) for name in ("first", "second")}
    steady = await site.pod("steady", "BE", {LIMIT: "250M"})
    await site.configure()
    await site.enforced(3)
    leaf, _ = site.leaves_of(between(steady, site.peer))
    rules = site.shell("nft -a -s list chain inet moorage forward")

    await site.annotate("first", {LIMIT: None})
    await eventually(lambda: len(site.own_leaves()) == 2)
    enforcer.stop()
    await site.annotate("second", {LIMIT: None})
    enforcer.start()
    await eventually(lambda: site.own_leaves().keys() == site.own_leaves(site.ifb()).keys() == {leaf})

    assert {site.leaves_of(between(pod, site.peer)) for pod in others.values()} == {(SHARED["BE"],) * 2}
    assert min(site.classes(device)[leaf].sent for device in ("up0", site.ifb())) > MEBIBYTE, "it was made anew"
    assert site.shell("nft -a -s list chain inet moorage forward") == rules


async def test_drift_is_repaired(site):
    site.start_enforcer()
    pod = await site.pod("batch", "BE", {LIMIT: "200M"})
    await site.configure()
    await site.enforced(1)
    right, ifb, [leaf] = site.installed(), site.ifb(), site.own_leaves()
    for harm in (
        "tc class change dev up0 parent 4d6f:10 classid 4d6f:40 htb rate 1mbit",
        f"tc class del dev {ifb} classid 4d6f:{leaf}",
        "tc class add dev up0 parent 4d6f:140 classid 4d6f:9 htb rate 1mbit",
        "tc qdisc del dev up0 root",
        f"nft delete element inet moorage pods4 {{ {pod.ipv4} }}",
        "nft insert rule inet moorage forward accept",
        "nft delete map inet moorage cgroups",
        "nft flush ruleset",
        f"ip link set {ifb} down",
        f"ip link del {ifb}",
    ):
        site.shell(harm)

        def repaired():
            try:
                return site.installed() == right
            except AssertionError:  # a table came or went as it was being listed
                return False

        await eventually(repaired)
    assert site.leaves_of(between(pod, site.peer)) == (leaf, leaf)


async def test_a_lost_ifb_cuts_no_traffic_whether_the_enforcer_lives_or_not(site):
    enforcer = site.start_enforcer("--check-interval=1h")
    pod = await site.pod("batch", "BE")
    await site.configure()
    await site.enforced(1)
    site.shell(f"ip link del {site.ifb()}")
    assert site.flows(pod)
    await eventually(lambda: "netdev" in site.shell("nft list tables") and site.classes(site.ifb()))

    status, output = await site.command("clean-up")
    assert (status, "another enforcer is shaping" in output) == (1, True)
    enforcer.stop(grace_seconds=0)
    assert site.leaves_of(between(pod, site.peer)) == (SHARED["BE"], None)
    site.shell(f"ip link set {site.ifb()} down")
    assert site.flows(pod)

    assert await site.command("clean-up") == (0, "Removed all that Moorage had installed.\n")
    assert (site.is_untouched(), site.flows(pod)) == (True, True)
    assert await site.command("clean-up") == (0, "Moorage has installed nothing here.\n")


async def test_without_the_bus_the_rules_stay_and_a_new_log_gets_the_report_again(site):
    enforcer, nats = site.start_enforcer(), site.cluster.nats
    pod = await site.pod("batch", "BE")
    await site.configure()
    await site.enforced(1)
    assert (await site.log.jetstream.stream_info("MOORAGE_NODES")).state.consumer_count == 0

    site.cluster.processes[0].send(signal.SIGSTOP)
    nats.process.stop()
    enforcer.stop(grace_seconds=0)
    enforcer.start()
    await eventually(lambda: "netdev" in site.shell("nft list tables"))
    assert site.leaves_of(between(pod, site.peer)) == (SHARED["BE"],) * 2

    nats.process.start()
    await nats.ready()
    await said(enforcer, "cannot reach NATS")
    async with Bus(nats.url, "test") as bus:
        jetstream = (await bus.open_log()).jetstream
        for stream in ("MOORAGE_NODES", "MOORAGE"):
            await jetstream.delete_stream(stream)
        await said(enforcer, "there is no desired state for the node wired")
        assert site.leaves_of(between(pod, site.peer)) == (SHARED["BE"],) * 2

        site.cluster.processes[0].send(signal.SIGCONT)
        site.log = await bus.open_log()
        await site.enforced(1)
        await site.pod("another", "LS")
        await site.enforced(2)


@pytest.mark.parametrize(
    ("qdisc", "words"), [("mq", "is mq"), ("handle 1: tbf rate 1gbit burst 1m limit 1m", "tbf 1:")]
)
async def test_a_root_qdisc_that_is_not_the_default_is_replaced_only_on_request(site, qdisc, words):
    far = f"/proc/{os.getpid()}/fd/{site.peer.namespace.fd}"
    site.shell(f"ip link add up1 numtxqueues 4 type veth peer name up1 netns {far}; ip link set up1 up")
    site.shell(f"tc qdisc add dev up1 root {qdisc}")
    enforcer, before = site.start_enforcer("--interface=up1"), site.shell("tc qdisc show dev up1")
    await site.configure()
    report = await site.reported(lambda report: report.problems)
    assert (report.state, [each.direction for each in report.uplinks]) == (Enforcement.PARTIAL, ["ingress"])
    assert (words in report.problems[0], site.shell("tc qdisc show dev up1")) == (True, before)

    enforcer.stop()
    site.start_enforcer("--interface=up1", "--replace-qdisc")
    await site.enforced(0)
    assert bands(site, "up1")["BE"] == ("50Mbit", "300Mbit")


async def test_a_dry_run_prints_the_plan_and_metrics_count_each_class(site, tmp_path):
    pod = await site.pod("batch", "BE", {LIMIT: "200M"})
    await site.configure()

    async def plan():
        output = (await site.command("enforcer", "--node=wired", f"--nats={site.cluster.nats.url}", "--dry-run"))[1]
        return output if "default/batch is BE, by 10.244.1.2, fd00:1::2" in output else None

    assert "  BE: 50 Mbit/s guaranteed, up to 300 Mbit/s\n    default/batch: up to 200 Mbit/s\n" in await eventually(
        plan
    )
    assert site.is_untouched()

    site.start_enforcer("--metrics=127.0.0.1:9464")
    await site.enforced(1)
    assert site.flows(pod)

    def scrape():
        with site.node.namespace.socket() as client:
            client.connect(("127.0.0.1", 9464))
            client.send(b"GET /metrics HTTP/1.0\r\n\r\n")
            lines = [line for line in client.makefile() if 'class="BE"' in line and 'interface="up0"' in line]
        return {(line.partition("{")[0], "egress" in line): float(line.split()[-1]) for line in lines}

    sent = "moorage_network_sent_bytes_total"
    await eventually(lambda: min(scrape().get((sent, egress), 0) for egress in (True, False)) > MEBIBYTE)
    assert {name for name, _ in scrape()} == {sent, "moorage_network_drops_total", "moorage_network_backlog_bytes"}

    async def rates():
        site.flows(pod)
        return [each.egress for each in await site.cluster.logged(TrafficReported) if each.egress.rates[Level.BE]]

    flow = (await eventually(rates))[0]
    assert flow.rates[Level.LS] < flow.rates[Level.BE] <= flow.capacity <= 500 * 10**6
    async with auditor(site.cluster.nats.url) as it, browser(tmp_path / "browser") as tab:
        await tab.open(it.url)
        await tab.shows("#traffic", "BE\t1")

        async def shows_a_rate():
            site.flows(pod)
            return re.search(r"BE\t1\t[1-9][\d.]* [kM]bit/s", (await tab.each("#traffic"))[0])

        await eventually(shows_a_rate)


async def test_terway_gets_its_files_and_switching_cleans_up_the_other_back_end(site, tmp_path):
    (tmp_path / "cgroup/net_cls/kubepods.slice").mkdir(parents=True)
    site.start_enforcer(f"--cgroup-root={tmp_path / 'cgroup'}")
    await site.pod("batch", "BE", {LIMIT: "80M"})
    await site.configure()
    await site.enforced(1)
    assert not site.terway.exists()

    await site.configure(
        shaped.config_data("1G", {"egressRequest": "200M", "egressLimit": 60}, {"egressLimit": 20}, "terway-qos")
    )
    report = await site.reported(lambda report: report.policy == "terway-qos")
    assert (report.state, site.is_untouched()) == (Enforcement.FULL, True)
    assert (
        "offline_l1_tx_bps_min 25000000\noffline_l1_tx_bps_max 75000000\n"
        in (site.terway / "global_bps_config").read_text()
    )
    [entry] = json.loads((site.terway / "pod.json").read_text()).values()
    assert (entry["prio"], entry["qosConfig"]["egressBandwidth"]) == (2, 10_000_000)
    assert (
        "ingress limits" in (await eventually(lambda: site.cluster.events("wired", "NetworkQoSAdjusted")))[0]["message"]
    )

    (site.terway / "pod.json").write_text("drift")
    await eventually(lambda: "batch" in (site.terway / "pod.json").read_text())
    await site.configure(USUAL)
    await site.reported(lambda report: report.policy == "tc" and report.state is Enforcement.FULL)
    assert (site.terway / "pod.json").read_text() == "{}"
    await eventually(lambda: not list(site.terway.iterdir()))


def start_altered(site, *, prelude="", prepare=lambda: None):
    flags = (
        "enforcer",
        "--no-ebpf",
        "--node=wired",
        f"--nats={site.cluster.nats.url}",
        *shaped.apart(site.cluster.folder),
    )
    command = [sys.executable, "-c", f"{prelude}\nfrom moorage.cli.main import app; app()", *flags]
    log = site.cluster.folder / "altered.log"
    site.cluster.processes.append(Process("enforcer", command, log, lambda: (site.node.namespace.enter(), prepare())))


async def test_a_missing_capability_is_named_and_terway_works_without_it(site):
    drop_from_bounding_set, net_admin = 24, 12
    start_altered(site, prepare=lambda: ctypes.CDLL(None).prctl(drop_from_bounding_set, net_admin))
    assert not (await site.reported(lambda report: report.state is Enforcement.OFF)).problems
    await site.configure()
    report = await site.reported(lambda report: report.problems)
    assert (report.state, "needs CAP_NET_ADMIN" in report.problems[0]) == (Enforcement.NONE, True)
    await site.configure(shaped.config_data("1G", {}, None, "terway-qos"))
    await eventually((site.terway / "global_bps_config").exists)


@pytest.mark.parametrize(("expression", "rule"), [("fwd", "to the shaper"), ("dynset", "learn the reply")])
async def test_a_kernel_feature_that_is_missing_is_named_and_the_rest_works(site, expression, rule):
    """The kernel is asked for it under a name that it does not know, as it would not know a module that it lacks."""
    prelude = "from moorage.enforcer.nft import expressions as x; real = x._expression\n"
    start_altered(site, prelude=prelude + f"x._expression = lambda n, *a: real(n + 'x' * (n == '{expression}'), *a)")
    pod = await site.pod("batch", "BE")
    await site.configure()
    report = await site.reported(lambda report: report.problems and report.pods)
    assert report.state is Enforcement.PARTIAL
    assert report.problems[0].startswith(f"ingress is not shaped: the kernel refused the rule '{rule}'")
    assert site.leaves_of(between(pod, site.peer)) == (SHARED["BE"], None)


async def test_by_ebpf_a_deleted_veth_is_back_at_once_shaping_outlasts_a_kill_and_clean_up_leaves_nothing(site):
    site.by_ebpf = True
    enforcer = site.start_enforcer("--check-interval=1h")
    pod = await site.pod("batch", "BE")
    await site.configure(shaped.config_data("100M", {}, {}))
    assert (await site.enforced(1)).back_end == "eBPF"
    installed = site.installed()
    site.shell(f"ip link del {site.queues()[0]}")
    await eventually(lambda: site.installed() == installed)
    await eventually(lambda: site.leaves_of(between(pod, site.peer)) == (SHARED["BE"],) * 2)

    status, said = await site.command(
        "enforcer", f"--node={shaped.NODE}", f"--nats={site.cluster.enforcers_url}", "--dry-run"
    )
    assert (status, "The back end would be eBPF, since the kernel has tcx." in said) == (0, True)
    enforcer.stop(grace_seconds=0)
    assert site.leaves_of(between(pod, site.peer)) == (SHARED["BE"],) * 2
    assert await site.command("clean-up") == (0, "Removed all that Moorage had installed.\n")
    assert site.is_untouched()
