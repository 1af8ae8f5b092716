"""Random clusters that mix all the hard rules go to the real kube-scheduler and to Moorage."""

import asyncio
import re
from collections import Counter

import pytest

from moorage.lab import programs
from moorage.lab.control_plane import control_plane
from moorage.lab.nats_server import nats_server
from tests.support.cluster import Cluster
from tests.support.rule_contest import CONTROLLERS, RULES, contest, random_problem
from tests.support.storage import selected_node

SEEDS = range(435)
OBJECTIONS = {
    "resources": "Insufficient|Too many pods",
    "node_affinity": "didn't match Pod's node affinity",
    "taints": "untolerated taint",
    "cordon": "were unschedulable",
    "host_ports": "free ports",
    "affinity": "match pod affinity rules",
    "anti_affinity": "match pod anti-affinity rules",
    "repulsion": "existing pods anti-affinity rules",
    "spread": "topology spread constraints",
    "bound_affinity": "match PersistentVolume's node affinity",
    "bound_zone": "no available volume zone",
    "static": "find available persistent volumes",
    "dynamic": "find available persistent volumes",
    "capacity": "enough free storage",
    "attach_limits": "max volume count",
    "one_pod": "ReadWriteOncePod",
    "inline_disks": "no available disk",
    "broken_claims": "not found|unbound immediate|not created for pod",
}
"""For each family of rules, the words in which kube-scheduler refuses a node."""


@pytest.fixture(scope="module")
def outcomes(nats_program, tmp_path_factory):
    folder, kubernetes = tmp_path_factory.mktemp("differential-rules"), programs.kubernetes()

    async def run():
        async with (
            control_plane(kubernetes, folder / "plane", CONTROLLERS, flags=()) as plane,
            nats_server(nats_program, folder / "nats") as nats,
            plane.client() as client,
        ):
            cluster = Cluster(plane, client, nats, folder)
            try:
                return await contest(cluster, [random_problem(seed) for seed in SEEDS])
            finally:
                for process in cluster.processes:
                    process.stop(grace_seconds=0)
                    assert "Traceback" not in (log := process.log.read_text()), log

    return asyncio.run(run())


def both_sides(outcome):
    return {
        "families": sorted(outcome.problem.families),
        "kube-scheduler": (outcome.feasible, outcome.objections),
        "moorage": (outcome.node, outcome.pod.message),
    }


@pytest.mark.long
def test_they_agree_on_which_pods_fit(outcomes):
    assert {o.problem.name: both_sides(o) for o in outcomes if bool(o.feasible) != bool(o.node)} == {}


def test_moorage_takes_only_nodes_that_kube_scheduler_accepts(outcomes):
    assert {o.problem.name: both_sides(o) for o in outcomes if o.node and o.node not in o.feasible} == {}


def test_a_placed_pod_waits_for_each_unbound_claim_and_has_asked_for_one_volume_for_it(outcomes):
    ways = Counter()
    for outcome in (each for each in outcomes if each.node):
        assert bool(outcome.unbound) == (outcome.pod.node is None), both_sides(outcome)
        for selected, volumes in outcome.unbound.values():
            assert (selected, len(volumes)) in ((outcome.node, 0), (None, 1)), both_sides(outcome)
            ways["provisioned" if selected else "matched"] += 1
    assert min(ways["provisioned"], ways["matched"]) >= 10


def test_a_pod_that_does_not_fit_holds_no_volume(outcomes):
    for outcome in (each for each in outcomes if not each.node):
        before = {claim["metadata"]["name"]: selected_node(claim) for claim in outcome.problem.claims}
        assert outcome.unbound == {name: (before.get(name), []) for name in outcome.unbound}, both_sides(outcome)


def test_both_outcomes_are_common_and_every_family_of_rules_decides_some_problems(outcomes):
    """A family decides a problem if the pod fits nowhere, and kube-scheduler objects for none of its other families."""
    all_nodes, fitting, decided = sum(len(o.problem.nodes) for o in outcomes), Counter(), Counter()
    for problem, feasible, objections, *_ in outcomes:
        if feasible:
            fitting.update(problem.families)
            continue
        own = objections.replace(f" {all_nodes - len(problem.nodes)} node(s) {OBJECTIONS['node_affinity']}", "")
        if len(named := [family for family in problem.families if re.search(OBJECTIONS[family], own)]) == 1:
            decided.update(named)
    fits = sum(bool(outcome.feasible) for outcome in outcomes)
    print(f"{fits} of {len(outcomes)} fit", {family: (fitting[family], decided[family]) for family in OBJECTIONS})
    assert 0.35 < fits / len(outcomes) < 0.65
    assert [rule.__name__ for rule in RULES if min(fitting[rule.__name__], decided[rule.__name__]) < 3] == []
