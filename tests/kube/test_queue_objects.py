"""The three kinds of queue object, as the watcher reads them."""

import pytest

from moorage.kube.wire._queues import HISTORY, history_annotation
from moorage.model._queues import History, Queue, QueueApi
from tests.support.manifests import pod
from tests.support.queues import GPU, M, Q, koordinator_quota, plugins_quota, queue
from tests.support.world import fact_of

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def read(manifest):
    return fact_of(manifest).queue


def test_a_volcano_queue():
    spec = {"parent": "lab", "weight": 3, "priority": 2, "reclaimable": False, "dequeueStrategy": "fifo"}
    limit = {"cpu": 0, "memory": "0", GPU: 0, "pods": 9}
    assert read(queue("a", guarantee=1, deserved={"cpu": "1500m"}, limit=limit, state="Closing", **spec)) == Queue(
        QueueApi.VOLCANO,
        "a",
        parent="lab",
        guarantee={GPU: 1},
        deserved={"cpu": 1500},
        limit={GPU: 0, "pods": 9},
        weight=3,
        priority=2,
        reclaimable=False,
        closed="Closing",
        fifo=True,
    )
    assert read(queue("a", parent="root", state="Open")) == Queue(QueueApi.VOLCANO, "a")


def test_node_groups_become_a_selector():
    affinity = {"nodeGroupAffinity": {REQUIRED: ["x", "y"]}, "nodeGroupAntiAffinity": {REQUIRED: ["z"]}}
    assert list(map(str, read(queue("a", affinity=affinity)).required_nodes)) == [
        "volcano.sh/nodegroup-name In x,y",
        "volcano.sh/nodegroup-name NotIn z",
    ]


def test_a_koordinator_quota():
    labels = {f"{Q}/allow-lent-resource": "false", f"{Q}/is-parent": "true"}
    weights = {f"{Q}/shared-weight": '{"cpu": "2"}'}
    quota = koordinator_quota(
        "a", deserved=2, limit={GPU: 4, "cpu": 8}, namespaces=["x"], labels=labels, annotations=weights
    )
    got = read(quota)
    assert (got.key, got.is_parent, got.namespaces) == ("a", True, ("x",))
    assert (got.guarantee, got.deserved, got.shared_weight) == ({GPU: 2}, {GPU: 2}, {GPU: 4, "cpu": 2000})
    assert not read(koordinator_quota("koordinator-default-quota")).reclaimable
    assert read(koordinator_quota("a", parent="koordinator-root-quota")).parent == ""


def test_a_quota_of_scheduler_plugins_is_named_with_its_namespace():
    got = read(plugins_quota("team", name="quota", deserved=1, limit=2) | {"status": {"used": {GPU: "1"}}})
    assert (got.key, got.deserved, got.limit, got.used) == ("team/quota", {GPU: 1}, {GPU: 2}, {GPU: 1})


@pytest.mark.parametrize(
    ("manifest", "field"),
    [
        (queue("a", parent="p", limit={"cpu": "lots"}), "spec.capability: cpu is 'lots'"),
        (queue("a", parent="p", deserved=-1), "spec.deserved"),
        (queue("a", parent="p", guarantee={"memory": "1 GB"}), "spec.guarantee.resource"),
        (queue("a", parent="p", weight=0), "spec.weight"),
        (queue("a", parent="p", weight="heavy"), "spec.weight"),
        (queue("a", parent="p", dequeueStrategy="lifo"), "spec.dequeueStrategy"),
        (queue("a", parent="p", annotations={f"{M}/min-run-time": "soon"}), "min-run-time"),
        (koordinator_quota("a", parent="p", limit={"cpu": "x"}), "spec.max"),
        (koordinator_quota("a", parent="p", annotations={f"{Q}/shared-weight": "{"}), "shared-weight"),
        (koordinator_quota("a", parent="p", annotations={f"{Q}/namespaces": "x,y"}), "namespaces"),
    ],
)
def test_a_bad_value_is_named_and_the_queue_keeps_its_parent(manifest, field):
    assert field in read(manifest).problem
    assert read(manifest).parent == "p"


@pytest.mark.parametrize(("text", "ms"), [("10m", 600_000), ("1h30m", 5_400_000), ("0", 0), ("1d", 86_400_000)])
def test_minimum_run_time(text, ms):
    assert read(queue("a", annotations={f"{M}/min-run-time": text})).min_run_ms == ms


def test_history_comes_back_as_written_and_a_spoilt_one_counts_as_none():
    history = History(123_456_789, 1_800_000_000_000)
    assert read(queue("a", annotations={HISTORY: history_annotation(history)})).history == history
    assert read(queue("a", annotations={HISTORY: "-"})) == read(queue("a"))


def test_what_a_pod_says():
    said = {"volcano.sh/queue-name": "a", "volcano.sh/cooldown-time": "90s"}
    got = fact_of(pod("p", annotations=said, labels={f"{Q}/preemptible": "false"}, nodeName="n")).pod
    assert (got.queue, got.protected, got.cooldown_ms) == ("a", True, 90_000)
