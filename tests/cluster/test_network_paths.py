"""Every way in and out of a node, from the ConfigMap to the kernel's counters. Rates are measured in `loadtests/`."""

import os
import socket

from moorage.lab import shaped
from moorage.lab.traffic import between, connect
from moorage.lab.wiring import Host
from moorage.model.desired import Enforcement
from tests.support.paths import LIMITED, add_nat_and_a_tunnel, by_each_path
from tests.support.site import CLASSES, SHARED, cgroup_tree, shell, socket_of
from tests.support.waiting import eventually


async def test_each_path_leads_to_the_pods_class_in_both_directions(site):
    """With cilium/cilium#22203 and #15824, and kubernetes/kubernetes#136786."""
    add_nat_and_a_tunnel(site)
    site.start_enforcer()
    pods = {qos: await site.pod(qos.lower(), qos) for qos in ("BE", "LS", "SYSTEM")}
    unlabelled, limited = await site.pod("unlabelled", ""), await site.pod("limited", "BE", LIMITED)
    await site.configure()
    await site.enforced(5)

    [own] = site.own_leaves()
    expected = [*((pod, SHARED[qos]) for qos, pod in pods.items()), (unlabelled, SHARED["BE"]), (limited, own)]
    for pod, leaf in expected:
        found = by_each_path(site, pod)
        assert found == dict.fromkeys(found, (leaf, leaf))
    assert site.classes()[own].parent == CLASSES["BE"]

    (listener := pods["BE"].namespace.socket()).bind(("", 7000))
    outside, inside = connect(site.peer.namespace.socket(), listener, site.node.ipv4, 30001)
    assert site.leaves_of((inside, outside)) == (SHARED["BE"],) * 2, "by NodePort"
    assert site.leaves_of(between(site.node, site.peer)) == (SHARED["SYSTEM"],) * 2, "the host's own"
    assert site.leaves_of(between(limited, pods["LS"])) == (None, None), "within the node"
    assert "192.0.2.3 . 192.0.2.1 . tcp" in site.shell("nft list ruleset")
    await site.enforced(5)


async def test_a_flow_that_was_learnt_follows_its_pod_to_another_class(site):
    add_nat_and_a_tunnel(site)
    site.start_enforcer()
    pod = await site.pod("p", "LS")
    await site.configure()
    await site.enforced(1)
    ends = between(pod, site.peer, "192.0.2.3")
    await site.cluster.patch("Pod", "p", {"metadata": {"labels": {"koordinator.sh/qosClass": "BE"}}})
    await eventually(lambda: "4d6f:140" in site.shell("nft list map inet moorage pods4"))
    assert site.leaves_of(ends) == (SHARED["BE"],) * 2


async def test_no_learnt_flow_outlives_the_pod_that_it_was_learnt_from(site):
    add_nat_and_a_tunnel(site)
    site.start_enforcer()
    pod = await site.pod("p", "BE", LIMITED)
    await site.configure()
    await site.enforced(1)
    with pod.namespace.socket(kind=socket.SOCK_DGRAM) as udp:
        udp.sendto(b".", ("192.0.2.3", 9))
    assert "udp" in site.shell("nft list map inet moorage flows4")
    await site.cluster.delete("p")
    await site.enforced(0)
    assert "udp" not in site.shell("nft list map inet moorage flows4")


async def test_pods_on_the_hosts_network_are_told_apart_by_cgroup(site):
    with cgroup_tree(f"moorage-test-{os.getpid()}") as root:
        site.start_enforcer(f"--cgroup-root={root}")
        await site.configure()
        await shaped.run_pod(site.cluster.client, "agent", "SYSTEM", [site.node.ipv4], hostNetwork=True)
        await site.enforced(1)
        batch = await shaped.run_pod(site.cluster.client, "batch", "BE", [site.node.ipv4], hostNetwork=True)
        report = await site.reported(lambda report: report.problems)
        assert (report.state, "no pod has a cgroup v2" in report.problems[0]) == (Enforcement.PARTIAL, True)

        capped = await shaped.run_pod(site.cluster.client, "capped", "LS", [site.node.ipv4], LIMITED, hostNetwork=True)
        by_cgroupfs = root / f"kubepods/besteffort/pod{batch}/container"
        by_systemd = root / f"kubepods.slice/kubepods-pod{capped.replace('-', '_')}.slice/container.scope"
        for cgroup in (by_cgroupfs, by_systemd):
            cgroup.mkdir(parents=True)
        await eventually(lambda: site.shell("nft list map inet moorage cgroups").count("4d6f:") == 2)

        for cgroup, leaf in ((by_cgroupfs, SHARED["BE"]), (by_systemd, *site.own_leaves())):
            calling = connect(socket_of(cgroup, site.node.namespace), site.peer.namespace.socket(), site.peer.ipv4)
            called = connect(site.peer.namespace.socket(), socket_of(cgroup, site.node.namespace), site.node.ipv4)
            assert (site.leaves_of(calling), site.leaves_of(called[::-1])) == ((leaf, leaf),) * 2
        assert site.leaves_of(between(site.node, site.peer)) == (SHARED["SYSTEM"],) * 2
        site.shell("nft list ruleset")


async def test_a_pod_on_the_hosts_network_is_no_problem_once_nothing_is_asked_for(site):
    site.start_enforcer()
    await site.configure()
    await shaped.run_pod(site.cluster.client, "proxy", "LS", [site.node.ipv4], hostNetwork=True)
    await site.reported(lambda report: report.state is Enforcement.PARTIAL)
    await site.configure(shaped.config_data("500M", None, None))
    assert (await site.reported(lambda report: not report.uplinks)).state is Enforcement.OFF


async def on_a_bridge(site, name, address, gateway):
    pod = Host(site.wired.new_namespace(), address, "")
    far = f"/proc/{os.getpid()}/fd/{pod.namespace.fd}"
    site.shell(f"ip link add {name} type veth peer name eth0 netns {far}; ip link set {name} master br0 up")
    shell(pod.namespace, f"ip addr add {address}/24 dev eth0; ip link set eth0 up; ip route add default via {gateway}")
    await shaped.run_pod(site.cluster.client, name, "BE", [address])
    return pod


async def test_pods_on_a_bridge_that_the_node_routes_for(site):
    site.shell("ip link add br0 type bridge; ip addr add 10.244.1.1/24 dev br0; ip link set br0 up")
    site.start_enforcer()
    pod = await on_a_bridge(site, "batch", "10.244.1.9", "10.244.1.1")
    await site.configure()
    assert {each.name for each in (await site.enforced(1)).uplinks} == {"up0"}
    assert site.leaves_of(between(pod, site.peer)) == (SHARED["BE"],) * 2


async def test_pods_on_a_bridge_that_the_uplink_is_a_port_of(site):
    site.shell("ip link add br0 type bridge; ip addr flush up0; ip link set up0 master br0; ip link set br0 up")
    for family in ("ip", "ip6"):
        site.node.namespace.set(f"bridge/bridge-nf-call-{family}tables", 0)
    site.start_enforcer("--interface=up*")
    pod = await on_a_bridge(site, "batch", "192.0.2.9", site.peer.ipv4)
    await site.configure()
    await site.enforced(1)
    assert site.leaves_of(between(pod, site.peer)) == (SHARED["BE"],) * 2
    site.shell("nft list ruleset")


async def test_an_uplink_that_appears_later_is_shaped_and_one_that_goes_is_forgotten(site):
    """cilium/cilium#16790"""
    site.start_enforcer("--check-interval=1h")
    pod = await site.pod("limited", "LS", LIMITED)
    await site.configure()
    await site.enforced(1)

    far = f"/proc/{os.getpid()}/fd/{site.peer.namespace.fd}"
    site.shell(
        f"ip link add up1 type veth peer name up1 netns {far}; ip link set up1 up; ip addr add 198.51.100.1/24 dev up1"
    )
    back = "ip route replace 10.244.1.0/24 via 198.51.100.1"
    shell(site.peer.namespace, f"ip link set up1 up; ip addr add 198.51.100.2/24 dev up1; {back}")
    await site.reported(lambda report: len(report.uplinks) == 4)
    assert site.leaves_of(between(pod, site.peer, "198.51.100.2"), "up1") == (*site.own_leaves("up1"),) * 2

    site.shell("ip link del up1")
    await site.reported(lambda report: len(report.uplinks) == 2 and not report.problems)
    assert site.shell("ip -o link show type ifb").count("moorage") == 1


async def test_traffic_that_is_redirected_past_netfilter_is_reported_as_not_enforced(site):
    """tc's mirred does here what bpf_redirect does under eBPF host routing."""
    site.start_enforcer()
    pod = await site.pod("batch", "BE")
    await site.configure()
    await site.enforced(1)
    assert site.flows(pod)
    redirect = "tc qdisc add dev {0} ingress; tc filter add dev {0} ingress protocol ip u32 match ip protocol 17 0xff"
    redirect += " action mirred egress redirect dev {1}"

    for direction, sender, target, devices in (
        ("egress", pod, site.peer, ("pod2", "up0")),
        ("ingress", site.peer, pod, ("up0", "pod2")),
    ):
        site.shell(redirect.format(*devices))
        with sender.namespace.socket(kind=socket.SOCK_DGRAM) as udp:

            async def noticed(direction=direction, target=target, udp=udp):
                for _ in range(1000):
                    udp.sendto(bytes(1400), (target.ipv4, 9))
                report = await site.reported(lambda _: True)
                return report.state is Enforcement.NONE and f"{direction} traffic bypasses" in " ".join(report.problems)

            await eventually(noticed)
    assert len(await eventually(lambda: site.cluster.events(shaped.NODE, "NetworkQoSNotEnforced"))) >= 1
