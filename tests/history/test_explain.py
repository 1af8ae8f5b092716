"""`moorage explain` on logs that the real planner wrote."""

import copy

import msgspec
import pytest

from moorage.cli._render.explanation import show
from moorage.events.nodes import PinningReported
from moorage.history._report import gather
from moorage.history.errors import HistoryError
from moorage.history.moments import Moment
from moorage.lab.devices import GPUS
from moorage.model.desired import Enforcement, PinningReport
from moorage.scheduling import checkpoint
from moorage.scheduling.whatif.remedies import remedies_for
from tests.support.claims import EIGHT_GPUS, ONE_GPU_PER_ZONE, device_class, option, with_claim
from tests.support.manifests import SNN, holding, ls, lsr, node, pod
from tests.support.replays import Recorded
from tests.support.world import Pen

TAINT = {"key": "gpu", "value": "yes", "effect": "NoSchedule"}


async def explain(world, name, **options):
    return await gather(Recorded(world.log_id, world.records), "default", name, **options)


def stages(report):
    return " ".join(entry.stage for entry in report.explanation.timeline)


def changes(report):
    return [" + ".join(remedy.changes) for remedy in report.remedies]


def shown(report, capsys):
    show(report)
    return " ".join(capsys.readouterr().out.split())


async def test_a_timeline_runs_from_seen_to_enforced_and_outlives_the_pod(world, capsys):
    world.add(device_class()).submit(*with_claim(lsr("p", 4, SNN)))
    world.add_node("n", ONE_GPU_PER_ZONE)
    uid, bound_at = world["p"].manifest["metadata"]["uid"], len(world.records)
    for pinned in ({"other": "9"}, {uid: "0-3"}, {uid: "0-3", "other": "9"}):
        Pen(world, "enforcer").write(PinningReported("n", PinningReport(Enforcement.FULL, pinned=pinned)))
    world.delete("p")
    report = await explain(world, "p")
    assert stages(report) == "seen refused reserved placed bound enforced deleted"
    text = shown(report, capsys)
    assert text.startswith("default/p was deleted; it was on n")
    assert f"reserved the claim p on n: {GPUS}/n/gpu-0" in text
    assert "enforced n pins it to CPUs 0-3" in text
    then = await explain(world, "p", moment=Moment(bound_at))
    assert (stages(then), then.explanation.deleted) == ("seen refused reserved placed bound", False)


async def test_pods_that_had_one_name_are_told_apart(world):
    world.add(node("a"), node("b"))
    uids = []
    for host in "ab":
        uids.append(world.submit(pod("p", nodeSelector={"kubernetes.io/hostname": host})).manifest["metadata"]["uid"])
        world.delete("p")
    world.add(pod("p", 99))
    latest, first = (await explain(world, "p")).explanation, (await explain(world, "p", uid=uids[0])).explanation
    assert (latest.is_pending, [(each.uid, each.node) for each in latest.namesakes]) == (
        True,
        [*zip(uids, "ab", strict=True)],
    )
    assert (first.deleted, first.decision.placement.node) == (True, "a")
    with pytest.raises(HistoryError, match="more than one of that name's pods"):
        await explain(world, "p", uid="uid")


async def test_a_victim_names_its_preemptor_and_that_its_victims(world, capsys):
    world.add(node("n"), pod("batch", 12)).add(pod("urgent", 8, priority=5))
    victim = shown(await explain(world, "batch"), capsys)
    assert "default/batch was evicted; it was on n" in victim
    assert "Evicted to make room for default/urgent" in victim
    report = await explain(world, "urgent")
    assert stages(report) == "seen nominated preempting placed bound"
    assert [each.name for each in report.explanation.victims] == ["batch"]


async def test_a_node_is_judged_on_the_state_of_the_pod_s_own_turn(world):
    """All are decided in one step, and the cluster changes afterwards."""
    world.add(*map(node, "abcde"), node("f", taints=[TAINT], allocatable={"cpu": "1"}))
    world.write_checkpoints()
    world.add(pod("first", 10), pod("second", 10), pod("third", 10))
    world.delete("first")
    world.restart_planner()
    world.settle()

    async def judged(name, host):
        judgement = (await explain(world, name, node=host)).judgement
        assert judgement.as_decided
        return judgement.verdict

    assert [each.detail for each in (await judged("second", "a")).objections] == ["6 of 16 free; the pod needs 10"]
    assert [(await judged("second", host)).rank for host in "bcde"] == [1, 2, 3, 4]
    assert [each.node for each in (await judged("first", "e")).scores] == ["a", "e"]
    assert [each.rule for each in (await judged("third", "f")).objections] == ["taints", "resources"]
    assert (await judged("third", "nowhere")).objections[0].reason == "no such node"


async def test_each_zone_and_device_of_a_node_is_accounted_for(world, capsys):
    world.add(device_class()).add_node("n", ONE_GPU_PER_ZONE).add(holding("big", "8-14", 7))
    world.submit(*with_claim(lsr("first", 2, SNN)))
    world.submit(*with_claim(lsr("p", 2, SNN)))
    text = shown(await explain(world, "p", node="n"), capsys)
    assert "n is refused, when the pod was decided" in text
    assert f"{GPUS}/n/gpu-0 0 in use (default/first) gpu {GPUS}/n/gpu-1 1 free" in text
    assert "0 6 14Gi 1 1 16Gi" in text
    assert "request 1 cpu instead of 2 (then on n, zone 1, CPUs 15)" in text
    placed = (await explain(world, "first", node="n")).judgement.verdict
    assert (placed.rank, [each.state for each in placed.devices]) == (1, ["free", "free"])


async def test_a_trimmed_log_still_gives_a_judgement_and_remedies(world):
    world.add(node("n"), pod("big", 12), pod("p", 6))
    before = len(world.records)
    world.write_checkpoints()
    world.settle()
    report = await gather(Recorded(world.log_id, world.records[before:]), "default", "p", node="n")
    assert (report.judgement.as_decided, report.judgement.verdict.objections[0].reason) == (False, "too little cpu")
    assert changes(report) == ["request 4 cpu instead of 6", "remove default/big from n"]


async def test_the_smallest_change_is_the_smallest_and_each_really_works(world):
    world.add_node().add(holding("a", "0-4", 5), holding("b", "8-12", 5), lsr("p", 4, SNN))
    report = await explain(world, "p")
    assert changes(report) == [
        "request 3 cpu instead of 4",
        "use the NUMA policy BestEffort instead of SingleNUMANode",
        "remove default/b from n",
    ]
    for remedy, changed in zip(report.remedies, (lsr("q", 3, SNN), lsr("q", 4, "BestEffort")), strict=False):
        assert world.submit(changed).cpus == remedy.placement.allocation.cpus
        world.delete("q")
    world.delete("b")
    assert world["p"].cpus == report.remedies[-1].placement.allocation.cpus


@pytest.mark.parametrize(
    ("nodes", "waiting", "expected"),
    [
        ([node("n", taints=[TAINT])], pod("p"), ["tolerate the taint gpu=yes:NoSchedule"]),
        ([node("n", unschedulable=True)], pod("p"), ["uncordon the node"]),
        ([node("n")], pod("p", memory="33Gi"), ["request 32Gi memory instead of 33Gi"]),
        ([node("n")], pod("p", schedulingGates=[{"name": "quota"}]), ["lift the gates quota"]),
        (
            [node("n", {"a": "1"}, taints=[TAINT])],
            pod("p", 20, "1Gi", nodeSelector={"a": "1", "b": "2"}),
            ["request 16 cpu instead of 20 + drop the node selector b=2 + tolerate the taint gpu=yes:NoSchedule"],
        ),
        ([], pod("p", 1), []),
    ],
)
async def test_only_what_stands_in_the_way_is_given_up(world, nodes, waiting, expected):
    world.add(*nodes, waiting)
    assert changes(await explain(world, "p")) == expected


async def test_fewer_devices_and_fewer_whole_cores_are_found(world):
    world.add(device_class()).add_node("n", EIGHT_GPUS)
    world.submit(*with_claim(ls("gpus", 1, SNN), gpu=option(6)))
    fewer = "ask for 4 devices instead of 6 in the request gpu of the claim gpus"
    assert changes(await explain(world, "gpus"))[0] == fewer
    world.submit(lsr("cores", 14, SNN, resource_spec={"requiredCPUBindPolicy": "FullPCPUs"}))
    assert changes(await explain(world, "cores"))[0] == "request 8 cpu instead of 14"


def test_trying_changes_leaves_the_planner_as_it_was(world):
    world.add(device_class()).add_node("n", ONE_GPU_PER_ZONE).submit(*with_claim(lsr("first", 6, SNN)))
    uid = world.submit(*with_claim(lsr("p", 4, "Restricted"), gpu=option(2))).manifest["metadata"]["uid"]
    ledger = world.planner.ledger

    def state():
        return copy.deepcopy(
            (checkpoint.save(world.planner), ledger.pods, ledger.claims.stored, ledger.claims.inventory.usage)
        )

    before = state()
    assert [each.name for each in remedies_for(world.planner, world.planner.queue[uid][0])[-1].removed] == ["first"]
    assert state() == before


async def test_what_users_wrote_stays_text(world, capsys):
    hostile = "[/bold]\x1b[2J"
    world.add(node(hostile), pod(hostile, nodeSelector={hostile: hostile}, more={f"a/{hostile}": 1}))
    report = await explain(world, hostile, node=hostile)
    text = shown(report, capsys)
    assert ("\x1b" in text, text.count(r"[/bold]\x1b[2J") >= 8) == (False, True)
    assert b"\x1b" not in msgspec.json.encode(report._replace(view=None))


async def test_a_pod_that_has_waited_long_is_still_told_what_would_make_it_fit(world):
    world.add(node("a"), pod("running", 12), pod("p", 8)).wait(61)
    assert world["p"].message.startswith("Room is being kept")
    assert changes(await explain(world, "p")) == ["request 4 cpu instead of 8", "remove default/running from a"]
