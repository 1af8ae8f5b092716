from moorage._simulation.simulator import Simulator
from moorage.events.decisions import EvictionRequested, PodPlaced, PodRefused
from tests.support.manifests import SNN, lsr, node, pod
from tests.support.world import World


def placed(world):
    return [event.pod.name for event in world.events(PodPlaced)]


def test_higher_priority_goes_first_then_the_order_of_arrival(world):
    world.add(node("n"), pod("z", 1), pod("urgent", 1, priority=10), pod("a", 1), pod("idle", 1, priority=-1))
    assert placed(world) == ["urgent", "z", "a", "idle"]


def test_freed_room_goes_to_the_most_important_pod_that_fits():
    world = World(preemption=False).add(node("n"), pod("a", 12), pod("b", 4))
    world.add(pod("low", 4), pod("huge", 8, priority=9), pod("high", 3, priority=5))
    world.delete("b")
    assert placed(world) == ["a", "b", "high"]


def test_freed_room_wakes_only_the_pods_that_it_can_help(world):
    world.add(node("n"), pod("a", 12), pod("b", 4))
    world.add(pod("selective", 1, nodeSelector={"a": "b"}), pod("large", 8), *(pod(f"small-{i}", 2) for i in range(50)))
    before = len(world.events(PodRefused))
    world.delete("b")
    assert placed(world) == ["a", "b", "small-0", "small-1"]
    assert len(world.events(PodRefused)) - before <= 1


def test_a_pod_is_told_once_while_nothing_changes(world):
    world.add(node("n"), pod("p", 17))
    version = world["p"].manifest["metadata"]["resourceVersion"]
    for _ in range(5):
        world.wait(400)
    assert (len(world.decisions_on("p")), world["p"].manifest["metadata"]["resourceVersion"]) == (1, version)


def test_a_stale_reason_is_brought_up_to_date(world):
    assert world.submit(pod("p", 17)).message == "The cluster has no nodes."
    world.add(node("n")).wait(10)
    assert "too little cpu" in world["p"].message


def test_a_reason_whose_write_lost_a_race_is_written_again(world):
    world.put(pod("p", 1))
    world.think()
    world.add(world["p"].manifest)
    assert world["p"].reason is None
    world.wait(1)
    assert world["p"].refused


def test_failed_binds_back_off_longer_each_time(world):
    world.add(node("n")).put(pod("p", 1))
    for attempts, pause in enumerate([1, 2, 4, 8], start=1):
        world.think()
        world.report(world.carry_out(world.work.pop(), refuse=True))
        world.settle()
        world.tick(pause - 0.1)
        world.think()
        assert (len(placed(world)), world["p"].reason) == (attempts, "SchedulerError")
        world.tick(0.1)
    world.settle()
    assert world["p"].node == "n"


def test_a_clock_that_is_set_back_stalls_no_timer(world):
    world.submit(pod("p", 17))
    world.add(node("n")).wait(-3600)
    world.wait(10)
    assert "too little cpu" in world["p"].message


def test_decisions_run_only_so_far_ahead_but_stuck_ones_do_not_block_the_rest():
    world = World(max_in_flight=2).add_node()
    for i in range(4):
        world.put(lsr(f"p{i}", 2, SNN))
    world.think()
    assert placed(world) == ["p0", "p1"]
    world.tick(15)
    world.think()
    assert sorted(set(placed(world))) == ["p0", "p1", "p2", "p3"]


def test_a_new_planner_tries_one_pod_of_each_shape_that_was_told_and_forgets_none(world):
    world.add(node("n"), pod("a", 12), pod("b", 2), *(pod(f"large-{i}", 5) for i in range(10)), pod("huge", 17))
    world.delete("b")
    before, told = len(world.events(PodRefused)), world["large-7"].message
    world.restart_planner()
    world.add(pod("late", 5))
    assert [event.pod.name for event in world.events(PodRefused)[before:]] == ["huge", "large-0", "late"]
    assert world["large-7"].message == told

    world.wait(10)
    assert world["large-7"].message == world["late"].message != told
    world.restart_planner()
    world.settle()
    world.delete("a")
    assert placed(world) == ["a", "b", "large-0", "large-1", "large-2"]


def test_a_new_planner_lets_each_told_pod_of_a_shape_preempt():
    world = World(preemption=False).add(node("n"), pod("a", 8), pod("b", 8))
    world.add(pod("first", 8, priority=5), pod("second", 8, priority=5))
    world.config = World().config
    world.restart_planner()
    world.settle()
    assert sorted(event.pod.name for event in world.events(EvictionRequested)) == ["a", "b"]


def test_a_rush_of_bindings_puts_off_a_stale_reason_but_only_once():
    world = World(reissue_ms=60_000).add(node("n"), pod("large", 17))
    for number in range(32):
        world.put(pod(f"small-{number}", "100m"))
    world.think()
    refusals = []
    for _ in range(2):
        world.tick(10)
        world.think()
        refusals.append(len(world.decisions_on("large")))
    assert refusals == [1, 2]


def test_a_pod_that_was_spared_its_turn_is_explained_in_the_log_later(world):
    world.add(node("n"), pod("a", 17), pod("b", 17))
    world.restart_planner()
    world.settle()
    assert len(world.decisions_on("b")) == 1
    world.wait(10)
    assert len(world.decisions_on("b")) == 2


def test_a_pod_is_not_spared_its_turn_if_a_neighbour_may_have_come_since():
    term = {"labelSelector": {"matchLabels": {"app": "db"}}, "topologyKey": "kubernetes.io/hostname"}
    near = {"priority": 5, "affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}
    world = World(preemption=False).add(node("n", unschedulable=True))
    world.add(pod("a", 4, **near), pod("b", 4, priority=5, labels={"app": "db"}), pod("c", 4, **near), pod("low", 12))
    world.put(node("n"))
    world.watch()
    world.restart_planner()
    world.settle()
    assert sorted(placed(world)) == ["a", "b", "c"]


def test_a_rehearsal_gives_each_waiting_pod_a_verdict(world):
    world.add(node("n"), pod("a", 17), pod("b", 17))
    rehearsal = Simulator(list(world.planner.view.facts), world.config)
    assert sorted(each.pod.name for each in rehearsal.decisions.values()) == ["a", "b"]
