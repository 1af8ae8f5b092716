"""The eBPF back end on a real kernel. Rates and latencies are measured in `loadtests/`."""

import asyncio
import errno
import os
import socket
import subprocess
import sys
import time
from contextlib import closing, contextmanager

import pytest

from moorage.cli.commands._handlers.doctor import node as doctor
from moorage.enforcer._ebpf import syscalls
from moorage.enforcer._ebpf.program import OBJECT
from moorage.enforcer.settings import NodeSettings
from moorage.enforcer.tc.traffic import Series
from moorage.lab import traffic
from moorage.lab.wiring import UPLINK, wiring
from moorage.model.desired import Enforcement
from moorage.model.network import Direction, Level, NetworkQos
from tests.support.ebpf import compile_to, host_routing
from tests.support.needs import need_root
from tests.support.paths import add_nat_and_a_tunnel, by_each_path
from tests.support.shaping import M, ShapedNode
from tests.support.site import MEBIBYTE, SHARED, cgroup_tree, socket_of, transfer
from tests.support.waiting import eventually

SO_RCVBUFFORCE, UDP_SEGMENT = 33, 103
BE_BOTH_WAYS = SHARED["BE"], SHARED["BE"]


@pytest.fixture
def node(tmp_path):
    need_root("ip", "tc", "nft")
    with wiring(queues=4) as wired:
        yield (node := ShapedNode(wired, tmp_path))
        node.backend.close()


@contextmanager
def unbroken_traffic(node, pod):
    """Asserts that floods go on in both directions after the block, on connections that began before it."""
    with traffic.flooding(pod, node.peer, Direction.EGRESS, 1) as out:  # noqa: SIM117
        with traffic.flooding(pod, node.peer, Direction.INGRESS, 1) as into:
            yield
            before, deadline = (out.bits, into.bits), time.monotonic() + 20
            while min(out.bits - before[0], into.bits - before[1]) < 8 * MEBIBYTE:
                assert time.monotonic() < deadline
                time.sleep(0.02)


def test_the_object_is_what_its_source_compiles_to(tmp_path):
    assert compile_to(tmp_path / "built.o", OBJECT.with_suffix(".c")).read_bytes() == OBJECT.read_bytes(), "make ebpf"


@pytest.mark.parametrize(("capabilities", "loads"), [("+net_admin,+bpf", True), ("+net_admin", False)])
def test_it_loads_with_the_charts_capabilities(capabilities, loads):
    need_root("setpriv")
    script = "from moorage.enforcer._ebpf.program import Programs; Programs()"
    command = ["setpriv", f"--bounding-set=-all,{capabilities}", sys.executable, "-c", script]
    assert (subprocess.run(command, capture_output=True, check=False).returncode == 0) == loads


def test_each_path_leads_to_the_pods_class_in_both_directions_and_mq_stays(node):
    add_nat_and_a_tunnel(node)
    qdiscs = node.shell(f"tc qdisc show dev {UPLINK}")
    batch, service, limited = node.add(Level.BE), node.add(Level.LS), node.add(Level.LS, 90 * M)
    node.total = 150 * M
    node.enforce()
    [own] = node.own_leaves(node.queues()[0])
    for pod, leaf in ((batch, SHARED["BE"]), (service, SHARED["LS"]), (limited, own)):
        found = by_each_path(node, pod)
        assert found == dict.fromkeys(found, (leaf, leaf))
    (listener := batch.namespace.socket()).bind(("", 7000))
    outside, inside = traffic.connect(node.peer.namespace.socket(), listener, node.node.ipv4, 30001)
    assert node.leaves_of((inside, outside)) == BE_BOTH_WAYS, "by NodePort"
    assert node.leaves_of_pod(node.node) == (SHARED["SYSTEM"],) * 2
    assert node.shell(f"tc qdisc show dev {UPLINK}") == qdiscs
    assert not node.shell("ip -o address show type veth | grep moorage || true")


def test_a_pod_on_the_hosts_network_is_told_apart_by_cgroup(node):
    with cgroup_tree(f"moorage-test-{os.getpid()}") as node.cgroups:
        node.restart()
        node.add(Level.BE, host=node.node)
        (cgroup := node.cgroups / f"kubepods.slice/kubepods-pod{node.pods[0].ref.uid}.slice/a.scope").mkdir(
            parents=True
        )
        node.enforce()
        ends = traffic.connect(socket_of(cgroup, node.node.namespace), node.peer.namespace.socket(), node.peer.ipv4)
        assert (node.leaves_of(ends), node.leaves_of_pod(node.node)) == (BE_BOTH_WAYS, (SHARED["SYSTEM"],) * 2)


def test_what_is_within_the_rates_takes_no_queue_and_all_is_counted(node):
    pod = node.add(Level.LS)
    for total, leaves in ((1000_000 * M, (None, None)), (100 * M, (SHARED["LS"],) * 2)):
        node.total = total
        node.enforce()
        node.check()
        before = node.backend.traffic.by_class
        assert node.leaves_of_pod(pod) == leaves
        node.check()
        for direction in Direction:
            series = Series(UPLINK, direction, Level.LS)
            assert 1 < (node.backend.traffic.by_class[series].sent_bytes - before[series].sent_bytes) / MEBIBYTE < 1.25


def test_a_queue_in_use_is_charged_for_what_goes_round_it_and_the_phantoms_go_nowhere(node):
    batch, service = node.add(Level.BE), node.add(Level.LS)
    node.enforce()
    with (
        traffic.flooding(batch, node.peer, Direction.EGRESS, 1),
        service.namespace.socket(kind=socket.SOCK_DGRAM) as sender,
        node.peer.namespace.socket(kind=socket.SOCK_DGRAM) as receiver,
    ):
        receiver.bind(("", 0))
        receiver.settimeout(10)
        for number in range(200):
            sender.sendto(message := number.to_bytes(1000), (node.peer.ipv4, receiver.getsockname()[1]))
            assert receiver.recv(2000) == message
            time.sleep(0.001)
        assert 0.5 < node.classes(node.queues()[0])[SHARED["LS"]].sent / 200_000 < 1.1


def test_host_routing_that_gets_ahead_is_put_behind_and_reported_if_it_keeps_doing_so(node):
    pod = node.add(Level.BE)
    node.enforce()
    with host_routing(node.wired, pod) as put_ahead:
        assert node.leaves_of_pod(pod) == (None, None)
        node.enforce()
        assert node.leaves_of_pod(pod) == BE_BOTH_WAYS
        put_ahead()
        report = node.check()
        assert (report.state, report.uplinks) == (Enforcement.NONE, ())
        assert report.problems[0] == "egress of up0 is not shaped: another tcx program keeps getting ahead of Moorage's"
        node.qos = NetworkQos()
        assert node.check().state is Enforcement.OFF
        assert (node.is_untouched(), list(map(len, node.programs()))) == (True, [1, 1])


def test_a_foreign_filter_stays_and_sees_each_packet_once(node):
    pod = node.add(Level.BE)
    mirror = "u32 match u32 0 0 action mirred egress mirror dev tap"
    node.shell(f"ip link add tap up type bridge; tc qdisc add dev up0 clsact; tc filter add dev up0 egress {mirror}")
    node.enforce()
    assert node.leaves_of_pod(pod) == BE_BOTH_WAYS
    seen = int(node.shell("tc -s filter show dev up0 egress").split("Sent ")[1].split()[0])
    assert 1 < seen / MEBIBYTE < 1.25


@pytest.mark.parametrize(
    "harm", ["ip link set {0} down", "ip link set {1} down", "ip link del {0}", "tc qdisc del dev {1} root"]
)
def test_a_harmed_veth_cuts_nothing_off_and_one_check_repairs_it(node, harm):
    pod = node.add(Level.BE, 90 * M)
    node.enforce()
    installed = node.installed()
    with unbroken_traffic(node, pod):
        node.shell(harm.format(*node.queues()))
    node.enforce()
    assert node.installed() == installed
    assert node.leaves_of_pod(pod) == (*node.own_leaves(node.queues()[0]),) * 2
    node.enforce()


def test_a_veth_that_swallows_packets_is_reported(node):
    pod = node.add(Level.BE, 90 * M)
    node.enforce()
    queue, away = node.queues()[0], "egress u32 match u32 0 0 action mirred egress redirect dev sink"
    node.shell(f"ip link add sink type bridge; tc qdisc add dev {queue} clsact; tc filter add dev {queue} {away}")
    assert node.flows(pod)
    assert node.check().problems == ("egress of up0 is not shaped: its veth lets no packet through",)
    node.shell(f"tc qdisc del dev {queue} clsact")
    assert node.flows(pod)
    node.enforce()


def test_shaping_outlasts_the_enforcer_whose_successor_leaves_no_program_behind(node):
    pod = node.add(Level.BE)
    node.enforce()
    old = node.programs()
    node.restart()
    assert node.leaves_of_pod(pod) == BE_BOTH_WAYS
    with unbroken_traffic(node, pod):
        node.enforce()
    assert [(len(now), now == before) for now, before in zip(node.programs(), old, strict=True)] == [(1, False)] * 2
    node.shell(f"ip link del {node.queues()[0]}")
    node.restart()
    node.qos = NetworkQos()
    assert (node.check().state, node.programs(), node.is_untouched()) == (Enforcement.OFF, [[], []], True)


def test_it_changes_over_to_tc_and_back_under_traffic(node):
    pod = node.add(Level.BE)
    node.enforce()
    for tuning, because in (({"replace_qdisc": True}, "--replace-qdisc was given"), ({}, "the kernel has tcx")):
        with unbroken_traffic(node, pod):
            node.restart(**tuning)
            node.by_ebpf = not tuning
            assert node.enforce().chosen_because == because
        assert node.leaves_of_pod(pod) == BE_BOTH_WAYS
        kinds = [bool(node.shell(f"ip link show type {kind} | grep moorage || true")) for kind in ("veth", "ifb")]
        assert (kinds, bool(node.programs()[0])) == ([node.by_ebpf, not node.by_ebpf], node.by_ebpf)
        assert ("htb" in node.shell(f"tc qdisc show dev {UPLINK}")) != node.by_ebpf


@pytest.mark.parametrize(
    ("tuning", "rates"), [({}, [97, 91]), ({"egress_percent": 80}, [80, 91]), ({"given": Direction}, [95, 85])]
)
def test_a_percentage_that_is_given_holds(node, tuning, rates):
    node.restart(**tuning)
    assert [each.rate / M for each in node.enforce().uplinks] == rates


def test_without_tcx_the_tc_back_end_serves_and_doctor_says_what_that_costs(node, monkeypatch):
    """A kernel from before tcx refuses its hooks as this one refuses any that it does not know."""
    monkeypatch.setattr(syscalls, "_HOOKS", dict.fromkeys(Direction, 999))
    report = node.check()
    assert (report.back_end, report.chosen_because) == ("tc", "the kernel has no tcx, which came with Linux 6.6")
    assert (report.state, "--replace-qdisc" in report.problems[0]) == (Enforcement.PARTIAL, True)
    finding = node.node.namespace.call(lambda: next(doctor._uplinks(NodeSettings())))
    assert "no tcx" in str(finding)
    assert "no ingress while the enforcer is down" in str(finding)


def test_an_uplink_that_is_not_ethernet_is_left_to_tc(node):
    node.shell("ip tuntap add tun0 mode tun; ip link set tun0 up")
    node.restart(interfaces=("tun0",))
    node.by_ebpf = False
    assert node.enforce().chosen_because == "tun0 is not Ethernet"


def test_pod_limits_alone_queue_no_other_traffic(node):
    limited, other, node.qos = node.add(Level.BE, 90 * M), node.add(Level.BE), NetworkQos()
    node.enforce()
    assert node.leaves_of_pod(other) == (None, None)
    assert node.leaves_of_pod(limited) == (*node.own_leaves(node.queues()[0]),) * 2
    with closing((ends := traffic.between(limited, node.peer))[0]), ends[1]:
        del node.pods[0]
        assert node.check().state is Enforcement.OFF
        transfer(*ends)


def test_a_veth_gets_its_mtu_back(node):
    pod = node.add(Level.BE, 90 * M)
    node.enforce()
    node.shell("; ".join(f"ip link set {end} mtu 1280" for end in node.queues()))
    node.enforce()
    assert node.shell("ip link").count("mtu 65535") == 2
    assert node.flows(pod)


def test_a_packet_within_the_rates_does_not_overtake_one_that_waits(node):
    pod, node.total = node.add(Level.LS), 1000 * M
    node.enforce()
    slow = "rate 1mbit ceil 1mbit burst 1600 cburst 1600"  # so that the leaf is far behind the program's clocks
    node.shell(f"tc class change dev {node.queues()[0]} parent 4d6f:30 classid 4d6f:130 htb {slow}")
    with (
        pod.namespace.socket(kind=socket.SOCK_DGRAM) as sender,
        node.peer.namespace.socket(kind=socket.SOCK_DGRAM) as receiver,
    ):
        receiver.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, MEBIBYTE)
        receiver.bind(("", 0))
        receiver.settimeout(10)
        sender.connect((node.peer.ipv4, receiver.getsockname()[1]))
        sender.send(b"first")  # which has the neighbours found
        receiver.recv(9)
        sender.setsockopt(socket.SOL_UDP, UDP_SEGMENT, 1000)
        for _ in range(2):
            sender.send(bytes(40_000))
        time.sleep(0.005)
        sender.send(b"last")
        assert [len(receiver.recv(1000)) for _ in range(81)] == [1000] * 80 + [4]


def test_a_pods_own_traffic_on_the_port_of_vxlan_is_the_pods(node):
    add_nat_and_a_tunnel(node)
    pod = node.add(Level.BE, 90 * M)
    node.enforce()
    with node.peer.namespace.socket(kind=socket.SOCK_DGRAM) as sender:
        sender.sendto(bytes(1000), (pod.ipv4, 8472))
    asyncio.run(eventually(lambda: any(each.sent for each in node.own_leaves(node.queues()[1]).values()), 10))


def test_if_no_program_can_be_attached_tc_goes_on_serving(node, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ERANGE, "too many", "attaching an eBPF program")

    pod, node.by_ebpf = node.add(Level.BE), False
    node.shell(f"tc qdisc del dev {UPLINK} root")
    node.restart(ebpf=False)
    node.enforce()
    assert node.leaves_of_pod(pod) == BE_BOTH_WAYS
    monkeypatch.setattr(syscalls.Program, "attach", refuse)
    node.restart()
    assert node.enforce().chosen_because == "the kernel refused attaching an eBPF program: too many"
    assert node.classes()[SHARED["BE"]].sent > MEBIBYTE, "the tree has stayed"
    assert node.leaves_of_pod(pod) == BE_BOTH_WAYS
    assert "moorage" not in node.shell("ip link show type veth")
