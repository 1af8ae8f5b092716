"""The ConfigMap, and the labels and annotations of pods and nodes."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorage.kube.wire.network import NODE_BANDWIDTH, POD_LIMITS
from moorage.model.network import ClassQos, Level, Limits, NetworkQos
from moorage.model.selectors import selects
from tests.support.manifests import node, pod
from tests.support.world import fact_of

INGRESS, EGRESS = "kubernetes.io/ingress-bandwidth", "kubernetes.io/egress-bandwidth"


def config(qos=None, system=None):
    documents = {"resource-qos-config": qos, "system-config": system}
    data = {
        key: each if isinstance(each, str) else json.dumps(each) for key, each in documents.items() if each is not None
    }
    return fact_of({"kind": "ConfigMap", "metadata": {"name": "c"}, "data": data}).config


def chosen(strategies, **labels):
    return next(each.value for each in strategies.listed if selects(each.selector, labels))


def be(**fields):
    return {"beClass": {"networkQOS": fields}}


def where(**labels):
    return {"nodeSelector": {"matchLabels": labels}}


def test_the_first_strategy_that_selects_a_node_is_laid_over_the_clusters():
    nodes = [where(a="1") | be(enable=False, egressRequest=0, egressLimit=None), where(b="1") | be(egressLimit="50%")]
    qos = config({"clusterStrategy": be(enable=True, egressRequest=10, egressLimit="1G"), "nodeStrategies": nodes}).qos
    assert chosen(qos).be == ClassQos(True, egress_request=10, egress_limit="1G")
    assert chosen(qos, a="1", b="1").be == ClassQos(False, egress_limit="1G")
    assert chosen(qos, b="1").be == ClassQos(True, egress_request=10, egress_limit=50)


def test_keys_match_in_any_case_and_unknown_ones_are_ignored():
    strategy = {"BECLASS": {"NetworkQos": {"Enable": True, "what": []}, "cpuQOS": 7}, "lsrClass": "anything"}
    assert chosen(config({"clusterstrategy": strategy}).qos) == NetworkQos(be=ClassQos(True))


@pytest.mark.parametrize("text", [None, "", " ", "null", "{}"])
def test_an_empty_key_gives_the_defaults(text):
    parsed = config(text, text)
    assert (chosen(parsed.qos), chosen(parsed.totals), parsed.qos.problems) == (NetworkQos(), 0, ())


@pytest.mark.parametrize(
    ("total", "bits"), [("1G", 10**9), ("1Gi", 2**30), (10**9, 10**9), (2.5e9, 25 * 10**8), ("0", 0)]
)
def test_a_node_strategy_about_something_else_keeps_the_total(total, bits):
    system = {
        "clusterStrategy": {"totalNetworkBandwidth": total},
        "nodeStrategies": [where() | {"minFreeKbytesFactor": 1}],
    }
    assert chosen(config(system=system).totals) == bits


@pytest.mark.parametrize(
    "selector",
    [{}, {"nodeSelector": []}, {"nodeSelector": {"matchExpressions": [{"key": "a", "operator": "Like"}]}}, where(a=1)],
)
def test_a_strategy_without_a_sound_selector_is_skipped_with_a_warning(selector):
    qos = config({"nodeStrategies": [selector | be(enable=True)]}).qos
    assert (chosen(qos, a="1"), "nodeStrategies[0].nodeSelector" in qos.problems[0]) == (NetworkQos(), True)


@pytest.mark.parametrize(
    ("document", "words"),
    [
        ('{"clusterStrategy": ', "truncated"),
        ([], "it is [], which is not an object"),
        ({"nodeStrategies": {}}, "nodeStrategies is {}, which is not a list"),
        ({"clusterStrategy": be(enable="yes")}, "clusterStrategy.beClass.networkQOS.enable is 'yes'"),
        *(
            ({"clusterStrategy": be(egressLimit=bad)}, f"egressLimit is {bad!r}")
            for bad in (120, -1, 1.5, True, "junk", "101%", "-5M")
        ),
        ({"nodeStrategies": [where() | be(ingressRequest=[])]}, "nodeStrategies[0].beClass.networkQOS.ingressRequest"),
        ({"clusterStrategy": be(egressRequest=60) | {"lsClass": be(egressRequest=50)["beClass"]}}, "add up to 110%"),
    ],
)
def test_a_broken_key_names_the_field_and_spares_the_other_key(document, words):
    parsed = config(document, {"clusterStrategy": {"totalNetworkBandwidth": "1G"}})
    assert (parsed.qos.listed, chosen(parsed.totals)) == ((), 10**9)
    assert words in parsed.qos.problems[0]


NAMES = "clusterStrategy nodeStrategies nodeSelector matchLabels matchExpressions key operator values"
NAMES += " beClass networkQOS egressLimit enable policies netQOSPolicy totalNetworkBandwidth"
KEYS = st.sampled_from(NAMES.split())
DOCUMENTS = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
)


@given(DOCUMENTS)
def test_any_document_is_understood_or_named(document):
    parsed = config(json.dumps(document), json.dumps(document))
    for key, strategies in (("resource-qos-config", parsed.qos), ("system-config", parsed.totals)):
        assert strategies.listed or strategies.problems[0].startswith(key)


def network(qos_class="Burstable", **options):
    return fact_of(pod("p", nodeName="n", **options) | {"status": {"qosClass": qos_class}}).pod.network


@pytest.mark.parametrize(
    ("label", "kubernetes", "level"),
    [
        ("SYSTEM", "BestEffort", Level.SYSTEM),
        *((label, "BestEffort", Level.LS) for label in ("LSE", "LSR", "LS")),
        ("BE", "Guaranteed", Level.BE),
        (None, "Guaranteed", Level.LS),
        (None, "Burstable", Level.LS),
        (None, "BestEffort", Level.BE),
        ("be", "Burstable", Level.LS),
    ],
)
def test_a_pods_class(label, kubernetes, level):
    found = network(kubernetes, qos=label)
    assert (found.level, bool(found.problem)) == (level, label == "be")


@pytest.mark.parametrize(
    ("annotations", "limits"),
    [
        ({POD_LIMITS: '{"ingressLimit": "10M", "egressLimit": "20M"}'}, Limits(10**7, 2 * 10**7)),
        ({POD_LIMITS: '{"ingressLimit": "10M"}'}, Limits(10**7, 0)),
        ({POD_LIMITS: '{"egressLimit": "0"}', EGRESS: "1M", INGRESS: "1Mi"}, Limits(2**20, 0)),
        ({POD_LIMITS: '{"egressLimit": 10}'}, None),
        ({POD_LIMITS: "{"}, None),
        ({EGRESS: "10"}, None),
    ],
)
def test_a_pods_limits(annotations, limits):
    found = network(qos="BE", annotations=annotations)
    assert (found.level, found.limits, next(iter(annotations)) in found.problem) == (Level.BE, limits, limits is None)


def test_a_bandwidth_that_was_meant_in_megabits_is_refused_and_the_node_still_takes_pods():
    manifest = node("n")
    manifest["metadata"]["annotations"] = {NODE_BANDWIDTH: "10000"}
    parsed = fact_of(manifest).node
    assert (parsed.bandwidth, parsed.problem, 'from "1M"' in parsed.bandwidth_problem) == (None, "", True)
