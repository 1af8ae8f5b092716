"""A scene that is moved through its journal equals one that is loaded at that point."""

import asyncio
import random

import pytest

from moorage.auditor.scenes import Scene
from moorage.events.nodes import TrafficReported
from moorage.history.moments import Moment
from moorage.history.sources import BusSource
from moorage.model.desired import Flow
from tests.support.claims import ONE_GPU_PER_ZONE, device_class, with_claim
from tests.support.manifests import SNN, lsr
from tests.support.queues import gpu_node, queue, queued
from tests.support.world import Pen


def shown(scene):
    cluster = scene.cluster
    return (
        scene.view.sequence,
        scene.time_ms,
        cluster.summary(),
        cluster.nodes(0, 50),
        cluster.waiting(0, 50),
        scene.queues(),
    )


@pytest.mark.parametrize("seed", range(3))
async def test_any_moves_even_cancelled_ones_end_in_the_state_of_the_log(world, recorder, seed):
    dice = random.Random(seed)
    world.add(device_class()).add_node("dra", ONE_GPU_PER_ZONE)
    changes = [
        lambda n: world.add(gpu_node(f"n-{n % 3}", dice.choice([2, 8]))),
        lambda n: world.add(queue("ab"[n % 2], deserved=dice.randint(1, 8))),
        lambda n: world.add(queued(f"q-{n}", dice.choice("ab"), dice.randint(1, 4))),
        lambda n: world.add(*with_claim(lsr(f"p-{n}", 2, SNN))),
        lambda _: (
            (names := [name for kind, name in world.objects if kind == "Pod"]) and world.delete(dice.choice(names))
        ),
        lambda n: ("Node", f"n-{n % 3}") in world.objects and world.delete(f"n-{n % 3}", "Node"),
        lambda n: Pen(world, "enforcer").write(TrafficReported("dra", Flow(10**9, (0, n, n)))),
    ]
    for n in range(50):
        dice.choice(changes)(n)
    last, source = await recorder.flush(), BusSource(recorder.log)
    scene = await Scene.load(source)
    assert scene.journal.first < last / 2
    for _ in range(20):
        abandoned = asyncio.create_task(scene.move(source, dice.randint(scene.journal.first, last)))
        await asyncio.sleep(dice.random() / 200)
        abandoned.cancel()
        await asyncio.wait([abandoned])
        await scene.move(source, sequence := dice.randint(scene.journal.first, last))
        assert shown(scene) == shown(await Scene.load(source, Moment(sequence=sequence)))
