from moorage.events.decisions import EvictionRequested
from tests.support.claims import in_gang, pod_group
from tests.support.manifests import node, pod
from tests.support.world import World


def switch(value=None):
    labels = {"scheduling.moorage.io/paused": value} if value else {}
    return {"kind": "Namespace", "metadata": {"name": "kube-system", "labels": labels}}


def evictions(world):
    return len(world.events(EvictionRequested))


def test_nothing_is_decided_while_paused_even_by_a_new_leader(world):
    world.add(node("n"), switch("true"), pod("p"))
    world.restart_planner()
    world.wait(100)
    assert (world["p"].node, world["p"].reason, world.planner.wait_ms) == (None, None, None)
    assert world.add(switch())["p"].node == "n"


def test_no_timeout_runs_out_during_a_pause(world):
    world.refuses = lambda decision: getattr(getattr(decision, "pod", None), "name", "") == "b"
    world.add(node("n"), pod_group("g", 2), pod("a", **in_gang("g")), pod("b", **in_gang("g")))
    world.add(switch("true")).wait(3600)
    world.add(switch("evictions")).wait(1)
    world.add(switch())
    assert (world["a"].node, evictions(world)) == ("n", 0)
    world.add(switch("evictions")).wait(3600)
    assert evictions(world) == 0
    world.add(switch()).wait(16)
    assert evictions(world) == 1


def test_evictions_alone_can_be_paused(world):
    world.add(node("n"), pod("low", 10), switch("evictions"))
    assert "cannot preempt now, since evictions are paused" in world.submit(pod("p", 10, priority=1)).message
    assert world.submit(pod("small", 1)).node == "n"
    world.add(switch()).wait(5)
    assert (world["p"].node, evictions(world)) == ("n", 1)


def test_evictions_keep_to_their_rate():
    world = World(evictions_per_minute=4).add(node("n"), *(pod(f"low-{i}", 1) for i in range(16)))
    world.add(*(pod(f"high-{i}", 1, priority=1) for i in range(16)))
    assert evictions(world) == 4
    assert "the limit on the rate of evictions" in world["high-15"].message
    for _ in range(12):
        world.wait(5)
    assert evictions(world) == 8
