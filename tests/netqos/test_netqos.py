"""The pure step from a desired state to HTB trees and to Terway's files."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorage.model.desired import DesiredState, NodePod
from moorage.model.network import ClassQos, Direction, Level, Limits, NetworkQos, PodNetwork
from moorage.model.pods import PodRef
from moorage.netqos import htb, terway
from moorage.netqos._unqueued import unqueued_rates
from moorage.netqos.bands import Band, class_bands
from moorage.netqos.bypass import BypassDetector, Reading
from moorage.netqos.links import Link, tunnels, uplinks
from moorage.netqos.shaping import Tuning, shaping_for

M, G = 10**6, 10**9
ON = NetworkQos(be=ClassQos(True))
AMOUNTS = st.integers(0, 100) | st.integers(0, 3 * G).map(str)
CLASSES = st.builds(ClassQos, st.booleans(), AMOUNTS, AMOUNTS, AMOUNTS, AMOUNTS)
SETTINGS = st.builds(NetworkQos, st.just("tc"), CLASSES, CLASSES)


def member(name, level=Level.BE, egress=0, address=None):
    network = PodNetwork(level, (address or f"10.0.0.{ord(name)}",), limits=Limits(egress=egress))
    return NodePod(PodRef(name, "n", name), "BestEffort", network)


def egress(request, limit):
    return ClassQos(True, egress_request=request, egress_limit=limit)


@pytest.mark.parametrize(
    ("be", "band", "noted"),
    [
        (egress(10, "400M"), Band(100 * M, 400 * M), False),
        (ClassQos(False, egress_request=50, egress_limit=50), Band(10 * M, 950 * M), False),
        (egress(0, 100), Band(10 * M, 950 * M), False),
        (egress(20, 0), Band(200 * M, 200 * M), False),
        (egress(50, 20), Band(200 * M, 200 * M), True),
        (egress("2G", "2G"), Band(930 * M, 950 * M), True),
    ],
)
def test_a_classs_band(be, band, noted):
    bands, notes = class_bands(NetworkQos(be=be), Direction.EGRESS, G, 950 * M)
    assert (bands[Level.BE], bool(notes)) == (band, noted)


@given(SETTINGS, st.sampled_from(Direction), st.integers(M, 2 * G), st.integers(50, 100))
def test_every_class_can_send_and_the_guarantees_fit_the_root(qos, direction, total, percent):
    bands, _ = class_bands(qos, direction, total, root := total * percent // 100)
    assert all(8 <= guarantee <= ceiling <= root for guarantee, ceiling in bands.values())
    assert sum(band.guarantee for band in bands.values()) <= root


def test_a_pods_limit_lies_inside_its_class():
    desired = DesiredState(
        "n", NetworkQos(be=egress(0, "100M")), G, (member("a", egress=80 * M), member("b", egress=G))
    )
    tree = shaping_for(desired, {1: Link(1, "eth0", prefix_gap=8)}, Tuning(), {}, {}).shapers[0].tree
    leaves = [
        (each.parent, 8 * each.bytes_guaranteed, 8 * each.bytes_allowed) for each in tree.values() if each.own_queue
    ]
    assert leaves == [(htb.CLASSES[Level.BE], 8000, 80 * M), (htb.CLASSES[Level.BE], 8000, 100 * M)]


@given(st.lists(st.dictionaries(st.sampled_from("abcdef"), st.tuples(st.sampled_from(Level), st.sampled_from([0, M])))))
def test_a_pod_keeps_its_leaf_while_others_come_and_go(history):
    installed, before = {}, {}
    for pods in history:
        desired = DesiredState("n", ON, G, tuple(member(name, *how) for name, how in pods.items()))
        installed, leaves, _ = htb.assign(desired, {}, installed)
        now = {(leaf.pod.ref.name, leaf.level): minor for minor, leaf in leaves.items()}
        assert now.keys() == {(name, level) for name, (level, limit) in pods.items() if limit}
        assert all(now[pod] == before[pod] for pod in now.keys() & before.keys())
        before = now


def test_an_address_that_is_used_again_belongs_to_the_newer_pod():
    pods = member("a", Level.BE, M, "10.0.0.1"), member("b", Level.LS, 0, "10.0.0.1")
    assert htb.assign(DesiredState("n", ON, G, pods), {}, {})[:2] == (
        {bytes([10, 0, 0, 1]): htb.SHARED_LEAVES[Level.LS]},
        {},
    )


def test_without_a_known_bandwidth_nothing_is_shaped_and_the_node_says_why():
    shaping = shaping_for(DesiredState("n", ON), {1: Link(1, "eth0", prefix_gap=8)}, Tuning(), {}, {})
    assert (shaping.shapers, "the speed of eth0 is not known" in shaping.problems[0]) == ([], True)


def by_id(*links):
    return {link.id: link for link in links}


CLUTTER = Link(90, "cni0", "bridge", prefix_gap=8), Link(91, "veth1", "veth", master=90), Link(92, "unused")


@pytest.mark.parametrize(
    ("links", "names"),
    [
        (
            [Link(1, "eth0", prefix_gap=0), Link(2, "eth1", prefix_gap=8), Link(3, "v", "veth", prefix_gap=8)],
            ["eth0", "eth1"],
        ),
        (
            [Link(1, "eth0", master=2), Link(2, "bond0", "bond"), Link(3, "bond0.7", "vlan", lower=2, prefix_gap=8)],
            ["bond0"],
        ),
        ([Link(1, "eth0", master=2), Link(2, "br0", "bridge", prefix_gap=8)], ["eth0"]),
        ([Link(1, "eth0", "veth", prefix_gap=16), Link(2, "pod", "veth", prefix_gap=0)], ["eth0"]),
        ([Link(1, "wg0", "wireguard", prefix_gap=8), Link(2, "cilium_host", "veth", lower=3, prefix_gap=8)], []),
    ],
)
def test_which_interfaces_are_uplinks(links, names):
    assert [link.name for link in uplinks(by_id(*links, *CLUTTER))] == names


def test_a_tunnel_goes_with_the_uplink_below_it():
    links = (
        Link(1, "eth0"),
        Link(2, "eth1"),
        Link(3, "eth1.7", "vlan", lower=2),
        Link(4, "vx", "vxlan", lower=3, vxlan_port=1),
    )
    assert tunnels(by_id(*links), links[:2]) == {links[3]: links[1]}


def test_a_bypass_is_noticed_remembered_for_a_while_and_not_mistaken_for_headers_or_a_reset():
    detector, verdicts = BypassDetector(), []
    for carried, seen, now in [
        (G, 0, 0),
        (G + 13 * M, 10 * M, 5),
        (G + 20 * M, 0, 10),
        (G + 21 * M, M, 12),
        (2 * G, M, 15),
        (2 * G, M, 20),
        (2 * G, M, 400),
    ]:
        detector.read(Reading(carried, seen), now)
        verdicts.append(detector.bypassed)
    assert verdicts == [False, False, False, False, True, True, False]


@pytest.mark.parametrize("readings_before", range(4))
def test_a_burst_between_the_reading_of_the_two_counters_is_no_bypass(readings_before):
    detector = BypassDetector()
    for now, counters in enumerate([(0, 0)] * readings_before + [(0, G), (G, G), (G, G)]):
        detector.read(Reading(*counters), now)
    assert not detector.bypassed


def test_terways_files_byte_for_byte():
    qos = NetworkQos(ls=ClassQos(True, 10, 50, "200M", 60), be=ClassQos(True, 0, 20, 5, "400M"))
    assert terway.global_config(qos, G) == (
        b"hw_tx_bps_max 125000000\nhw_rx_bps_max 125000000\n"
        b"offline_l1_tx_bps_min 25000000\noffline_l1_tx_bps_max 75000000\n"
        b"offline_l1_rx_bps_min 12500000\noffline_l1_rx_bps_max 62500000\n"
        b"offline_l2_tx_bps_min 6250000\noffline_l2_tx_bps_max 50000000\n"
        b"offline_l2_rx_bps_min 0\noffline_l2_rx_bps_max 25000000\n",
        [],
    )
    assert terway.pods_config(DesiredState("n", pods=(member("a", egress=10 * M),)), {}, systemd=False) == (
        b'{"a":{"podName":"a","podNamespace":"n","podUID":"a","prio":2,'
        b'"cgroupDir":"/sys/fs/cgroup/net_cls/kubepods/besteffort/poda",'
        b'"qosConfig":{"ingressBandwidth":0,"egressBandwidth":1250000}}}',
        [],
    )


def test_terways_cgroups_under_the_systemd_driver():
    pods = (NodePod(PodRef("1-2", "n", "a"), "Burstable"),)
    path = b"net_cls/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod1_2.slice"
    assert path in terway.pods_config(DesiredState("n", pods=pods), {}, systemd=True)[0]


@given(SETTINGS, st.integers(M, 2 * G))
def test_terways_reader_would_accept_any_setting(qos, total):
    rates = {key: int(rate) for key, rate in map(str.split, terway.global_config(qos, total)[0].decode().splitlines())}
    for way in ("tx", "rx"):
        (low1, high1), (low2, high2) = (
            [rates[f"offline_l{n}_{way}_bps_{end}"] for end in ("min", "max")] for n in (1, 2)
        )
        assert (low1 <= high1, low2 <= high2, high1 + high2 <= rates[f"hw_{way}_bps_max"]) == (True, True, True)


@given(*[st.integers(0, 100)] * 4, st.integers(10**5, 10**12))
def test_what_goes_round_the_tree_is_less_than_the_tree_would_give_the_class(ls, ls_limit, be, be_limit, total):
    qos = NetworkQos(ls=ClassQos(True, ls, ls_limit, ls, ls_limit), be=ClassQos(True, be, be_limit, be, be_limit))
    bands, _ = class_bands(qos, Direction.EGRESS, total, total)
    rates = unqueued_rates(bands, has_classes=True)
    for level, band in bands.items():
        assert 0 < min(rates.shares[level], rates.ceilings.get(level, total)) < band.ceiling
        assert rates.shares[level] + sum(each.guarantee for lower, each in bands.items() if lower > level) < total
