"""Storms in which another scheduler nominates pods, moves the nominations and takes them back."""

import pytest

from moorage.events.checkpoints import CheckpointStarted
from moorage.events.decisions import PodRefused
from tests.support.claims import in_gang
from tests.support.manifests import pod
from tests.support.replays import replay
from tests.support.storm import DeviceStorm


class NomineeStorm(DeviceStorm):
    def __init__(self, seed):
        super().__init__(seed, lossy=False)
        self.actions |= {self.nominate: 6}

    def nominate(self):
        choose, name = self.rng.choice, f"theirs-{self.rng.randrange(3)}"
        spec = {"schedulerName": "other", "priority": choose([-1, 0, 5]), **choose([{}, in_gang("gang")])}
        manifest = self.world.objects.get(("Pod", name)) or pod(name, choose([2, 8, 12]), **spec)
        self.world.put(manifest | {"status": {"nominatedNodeName": choose(["a", "a", "b", "absent", ""])}})


@pytest.mark.parametrize("seed", range(4))
def test_nominees_are_counted_exactly_and_decisions_can_be_derived_from_each_checkpoint(seed):
    storm = NomineeStorm(seed)
    storm.run(200).watch()
    storm.world.write_checkpoints()
    storm.run(200)
    world = storm.calm()

    theirs = [each.manifest for each in world.pods if each.manifest["spec"]["schedulerName"] == "other"]
    pods = world.planner.ledger.pods
    for manifest in theirs:
        tenant = pods.get(manifest["metadata"]["uid"])
        assert (tenant.node if tenant else "") == manifest["status"]["nominatedNodeName"]
    assert [each for each in world.events(PodRefused) if "Moorage failed" in each.condition.message] == []
    cuts = [record.sequence for record in world.records if isinstance(record.event, CheckpointStarted)]
    assert cuts
    for cut in [1, *cuts]:
        assert [step for step in replay(world.log_id, world.records[cut - 1 :]) if step.recorded != step.derived] == []
