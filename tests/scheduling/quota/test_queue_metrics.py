"""The metrics of each queue."""

from moorage.events.decisions import EvictionRequested
from moorage.planner.telemetry import Meters, observing
from moorage.runtime.telemetry.metrics import REGISTRY
from tests.support.queues import GPU, gpu_node, many, queue
from tests.support.world import World


def test_a_scrape_gives_use_standing_waiting_jobs_and_evictions():
    world = World().add(gpu_node("n"), queue("lender", deserved=2), queue("owner", deserved=2), *many("lender", 8))
    world.add(*many("owner", 7, cpu="500m"))
    Meters().count(world.events(EvictionRequested))
    own, value = {"component": "planner", "queue": "owner"}, REGISTRY.get_sample_value
    with observing("planner", lambda: world.planner, str):
        assert value("moorage_queue_resources", own | {"resource": "cpu", "kind": "used"}) == 2
        assert value("moorage_queue_resources", own | {"resource": GPU, "kind": "borrowed"}) == 2
        assert (value("moorage_queue_standing", own), value("moorage_queue_waiting_jobs", own)) == (0.25, 3)
    assert value("moorage_queue_evictions_total", {"queue": "lender", "rule": "fair"}) == 2
