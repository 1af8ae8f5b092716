"""The checks of `loadtests.faults` can fail, and its webhook does what a fault says."""

import asyncio

import pytest

from loadtests.faults import quotas, rules, schedule
from loadtests.faults.meddler import Meddler
from loadtests.faults.quotas import CPU, GPUS, ROOT, Queue
from loadtests.faults.rules import Change, Claim, Pod, Zone
from loadtests.faults.schedule import Fault

ZONE = Zone("n", "", frozenset(range(16)), frozenset(("n", f"gpu-{number}") for number in range(4)))
QUEUES = {
    "teams": Queue(ROOT, "", {}, {CPU: 10}),
    "a": Queue("teams", "", {CPU: 4}, {CPU: 6, GPUS: 1}),
    "b": Queue("teams", "", {}, {}),
}


def waiting(name, wants, **fields):
    return Pod(name, name, "", wants, None, "", 1, "", frozenset(), leaving=False)._replace(**fields)


def bound(name, first, wants, **fields):
    return waiting(name, wants, node="n", cpus=frozenset(range(first, first + wants)), **fields)


def claim(name, gpu, *users):
    return Claim(name, 1, frozenset({("n", f"gpu-{gpu}")}), frozenset(users))


def history(*states):
    """Each is a pod, a claim, or the kind and the name of one that is deleted."""
    for revision, state in enumerate(states):
        if isinstance(state, Pod | Claim):
            yield Change(revision, "pods" if isinstance(state, Pod) else "claims", state.name, state)
        else:
            yield Change(revision, *state, None)


def violations(*states):
    return [each.partition(", ")[2] for each in rules.violations(history(*states), [ZONE], QUEUES)]


def unsettled(*states, zones=(ZONE,)):
    cluster = rules.Cluster()
    for change in history(*states):
        cluster.apply(change)
    return rules.unsettled(cluster, list(zones), QUEUES)


def test_a_binding_may_reach_the_limit_of_a_leaf_but_not_pass_it():
    full = bound("p", 0, 4, queue="a"), bound("q", 4, 2, queue="a"), bound("outsider", 8, 8)
    assert violations(*full) == []
    assert violations(*full, waiting("r", 1, queue="a"), bound("r", 6, 1, queue="a")) == [
        "the Binding of r raises the cpu of the queue a to 7, above its limit of 6"
    ]


def test_an_idle_guarantee_counts_against_the_parent():
    assert violations(bound("p", 0, 6, queue="b")) == []
    assert violations(bound("p", 0, 7, queue="b"), bound("within-its-guarantee", 8, 4, queue="a")) == [
        "the Binding of p raises the cpu of the queue teams to 11, above its limit of 10"
    ]


def test_a_pod_counts_until_it_has_gone():
    old, new = bound("old", 0, 6, queue="a"), bound("new", 6, 2, queue="a")
    assert violations(old, ("pods", "old"), new) == []
    assert len(violations(old, old._replace(leaving=True), new, ("pods", "old"))) == 1


def test_allocated_gpus_count_and_a_shared_claim_counts_once():
    first = claim("c", 0, "p", "q"), bound("p", 0, 1, queue="a", claim="c")
    assert violations(*first, bound("q", 1, 1, queue="a", claim="c")) == []
    assert violations(*first, claim("d", 1, "q"), bound("q", 1, 1, queue="a", claim="d")) == [
        f"the Binding of q raises the {GPUS} of the queue a to 2, above its limit of 1"
    ]


@pytest.mark.parametrize("release", [claim("c", 0), ("claims", "c")])
def test_a_claim_must_stay_reserved_while_its_pod_is_bound(release):
    assert violations(claim("c", 0, "p"), bound("p", 0, 1, claim="c"), release) == [
        "p is bound without a reservation of its claim"
    ]


def test_a_pod_may_wait_for_quota_only_while_there_is_none():
    running = bound("p", 0, 4, queue="a")
    assert unsettled(running, waiting("q", 3, queue="a"), waiting("r", 7, queue="b")) == []
    assert unsettled(running, waiting("q", 2, queue="a")) == ["q fits, but is not bound"]


def test_a_pod_may_wait_because_the_last_room_is_guaranteed_to_another_queue():
    assert unsettled(bound("outsider", 0, 10), waiting("q", 3, queue="b")) == []
    assert unsettled(bound("outsider", 0, 10), waiting("q", 2, queue="b")) == ["q fits, but is not bound"]


def test_a_large_gang_must_be_bound_whole_if_it_fits_its_own_nodes():
    wide = Zone("wide", "", frozenset(range(200)), frozenset(), wide=True)

    def gang(size):
        return [waiting(f"large-{number}", 2, gang="large", gang_size=size, wide=True) for number in range(size)]

    assert unsettled(*gang(101), zones=[ZONE, wide]) == unsettled(*gang(100)[1:], zones=[ZONE, wide]) == []
    assert unsettled(*gang(100), zones=[ZONE, wide]) == ["large fits, but is not bound"]
    first, *others = gang(101)
    assert unsettled(first._replace(node="wide", cpus=frozenset({0, 1})), *others, zones=[ZONE, wide]) == [
        "only 1 of the 101 pods of large are bound"
    ]


def test_cpus_that_are_only_noted_on_an_unbound_pod_excuse_no_wait():
    refused = bound("refused", 0, 16)._replace(node="", wants=17)
    assert unsettled(refused, waiting("next", 2)) == ["next fits, but is not bound"]


def test_queues_are_read_from_their_objects():
    parent = {"metadata": {"name": "p", "annotations": {quotas.POOL: "second"}}, "spec": {"capability": {GPUS: "5"}}}
    leaf = {"metadata": {"name": "l"}, "spec": {"parent": "p", "guarantee": {"resource": {CPU: "6"}}}}
    assert quotas.queues_of([leaf, parent]) == {
        "p": Queue(ROOT, "second", {}, {GPUS: 5}),
        "l": Queue("p", "second", {CPU: 6}, {}),
    }


async def test_a_refusal_hits_only_its_kind_of_write_and_only_while_it_lasts():
    def request(operation, subresource):
        return {"operation": operation, "resource": {"resource": "pods"}, "subResource": subresource, "name": "p"}

    meddler = Meddler(None, None)
    fault = asyncio.create_task(meddler.carry_out(Fault("refuse", "bindings", 0, 0.01, dice=1)))
    await asyncio.sleep(0)
    assert await meddler.review(request("CREATE", "binding")) == "refused by a fault"
    assert await meddler.review(request("UPDATE", "status")) is None
    await fault
    assert await meddler.review(request("CREATE", "binding")) is None


def test_a_long_run_has_every_kind_of_fault():
    faults = [str(fault) for round_ in schedule.rounds(1, 500) for fault in round_]
    writes = {
        f"{kind} {target}" for kind in ("refuse", "slow") for target in ("bindings", "pod-status", "claim-writes")
    }
    assert len(faults) == 500
    assert set(faults) >= writes | {"change pods", "change claims", "change nodes", "fill disk", "kill planner"}
