"""The dashboard in Chromium, in the cases where a page could show something wrong as true."""

import time

import pytest

from moorage.bus.connection import STREAM, Bus
from tests.support.auditing import Recorder, auditor
from tests.support.claims import ONE_GPU_PER_ZONE, device_class, in_gang, with_claim
from tests.support.manifests import SNN, lsr, node, pod
from tests.support.network import by_pattern, hypernode
from tests.support.queues import gang, gpu_node, queue, queued
from tests.support.waiting import eventually
from tests.support.world import World

FOCUSED = "document.activeElement.ariaLabel ?? document.activeElement.innerText"


async def test_a_member_shows_its_gangs_reason_and_no_numbers_of_a_trial(world, recorder, nats, tab):
    members = [pod(f"m-{n}", 12, **in_gang("big")) for n in range(2)]
    world.add(gpu_node("n", cpu="16"), gang("big", "", 2)[0], *members)
    assert "4 of 16 free" in world["m-1"].message
    await recorder.flush()
    async with auditor(nats.url) as it:
        await tab.open(f"{it.url}#pod=default/m-1")
        await tab.shows("#pod dl", "only 1 fit together")
        await tab.shows("#pod dl", "1 node: too little cpu.")
        await tab.shows("#pod", "It would fit if you")
        assert "4 of 16" not in (await tab.each("body"))[0]
        assert tab.errors == []


async def test_a_gang_in_a_rack_shows_no_numbers_of_a_trial_and_one_that_had_none_shows_all(world, recorder, nats, tab):
    rule = {"networkTopology": {"mode": "hard", "highestTierAllowed": 1}}
    world.add(*map(gpu_node, "ab"), hypernode("r", 1, by_pattern("[ab]"), name="rack"), gang("g", "", 3, group=rule)[0])
    world.add(*(queued(f"g-{gpus}", "", gpus, **in_gang("g")) for gpus in (6, 5, 4)))
    world.add(*gang("typo", "", 2, nodeSelector={"pool": "typo"}))
    assert " of 8 free" in world["g-4"].message
    await recorder.flush()
    async with auditor(nats.url) as it:
        await tab.open(f"{it.url}#pod=default/g-4")
        await tab.shows("#pod dl", "too little nvidia.com/gpu")
        await tab.shows("#pending", "it lacks the label pool=typo")
        assert " of 8 free" not in (await tab.each("body"))[0]

        await tab.evaluate("document.querySelectorAll('#pending button')[3].focus()")
        world.delete("g-4")
        await recorder.flush()
        await tab.shows("#pod", "was deleted")
        assert "typo-0" in await tab.evaluate(FOCUSED)


async def test_a_pod_is_shown_as_it_was_at_the_moment_and_not_as_its_namesake(world, recorder, nats, tab):
    before = await recorder.flush()
    world.add(pod("job", 1, labels={"run": "first"}))
    waiting = await recorder.flush()
    world.add(gpu_node("n")).delete("job")
    world.add(pod("job", 2, labels={"run": "second"}))
    await recorder.flush()
    async with auditor(nats.url) as it:
        await tab.open(f"{it.url}#pod=Default/JOB")
        await tab.shows("#pod", "run=second")
        await tab.open(f"{it.url}#pod=default/job&at={waiting}")
        await tab.shows("#pod", "run=first")
        await tab.shows("#pod .warn", "is Pending")
        await tab.shows(".timeline .later", "deleted")
        await tab.open(f"{it.url}#pod=default/job&at={before}")
        await tab.shows("#pod .problem", "At that moment, the log knows no pod")


@pytest.mark.parametrize("is_past", [False, True])
async def test_the_page_recovers_with_a_new_log(nats, tab, is_past):
    async with auditor(nats.url) as it, Bus(nats.url, "test") as bus:
        last = await Recorder(World().add_node().add(lsr("old", 2), pod("more")), log := await bus.open_log()).flush()
        await tab.open(f"{it.url}#pod=default/old" + f"&at={last}" * is_past)
        await tab.shows("#pod", "is bound")
        await log.jetstream.delete_stream(STREAM)
        await tab.shows("#notice", "no Moorage log")
        await Recorder(World().add_node().add(lsr("new", 2)), await bus.open_log()).flush()
        await tab.shows(".tenant", "new")
        await eventually(tab.is_fresh)
        assert (await tab.each("#pod"), await tab.each("#live", "it.ariaPressed")) == ([], ["true"])


async def test_a_waiting_pod_has_its_age_a_remedy_and_a_forecast_and_usage_is_shown(world, recorder, nats, tab):
    world.now_ms = time.time_ns() // 10**6
    world.add(gpu_node("n"), queue("a"), queued("hog", "a", 6, activeDeadlineSeconds=7200))
    late = queued("late", "a", 4)
    late["metadata"]["creationTimestamp"] = world.timestamp(-185)
    world.add(late)
    await recorder.flush()
    async with auditor(nats.url) as it:
        await tab.open(f"{it.url}#pod=default/late")
        await tab.shows("#pod .ages", "Waiting for 3 min. Last refused")
        await tab.shows("#pod", "In 2 h, by declared run times")
        await tab.shows("#pod", "Place 1 of 1 waiting job in the queue a")
        await tab.shows("#pod", "It would fit if you")
        await tab.shows(".node .usage", "6 / 8")
        await tab.shows("#totals", "6of 8")
        await tab.click("#using summary")
        await tab.shows("#usage th", "a")
        await tab.shows("#usage .warn", "Partial: the records begin at")
        assert tab.errors == []
        assert (await it.answer("api/usage", by="colour"))[0] == 400


async def test_tainted_and_unready_nodes_are_marked_and_the_map_names_them(world, recorder, nats, tab):
    down = node("a-down")
    down["status"]["conditions"] = [{"type": "Ready", "status": "Unknown"}]
    tainted = node("b-tainted", taints=[{"key": "repair", "value": "fan", "effect": "NoSchedule"}])
    world.add(down, tainted, *(node(f"c-{n}") for n in range(30)))
    await recorder.flush()
    async with auditor(nats.url) as it:
        await tab.open(it.url)
        await tab.shows("figcaption", "NotReady, cordoned or tainted")
        assert await tab.each(".node .tag") == ["NotReady", "taint repair=fan:NoSchedule"]
        pixel = "[...document.querySelector('#map').getContext('2d').getImageData({}, 4, 1, 1).data]"
        colours = [await tab.evaluate(pixel.format(16 * at + 4)) for at in range(3)]
        assert colours[0] == colours[1] != colours[2]
        [box] = await tab.each("#map", "it.getBoundingClientRect().toJSON()")
        await tab.send("Input.dispatchMouseEvent", type="mouseMoved", x=box["x"] + 20, y=box["y"] + 4)
        await tab.shows("#pointed", "b-tainted")


async def test_search_finds_gangs_and_devices_in_any_case(world, recorder, nats, tab):
    world.add(device_class(), gpu_node("plain"), *gang("ring", "", 2)).add_node("dra", ONE_GPU_PER_ZONE)
    await recorder.flush()
    async with auditor(nats.url) as it:
        await tab.open(f"{it.url}#q=RING")
        await tab.shows(".tenant.found", "ring-0")
        assert await tab.each(".node h3") == ["plain"]
        await tab.type("#search", "GPU-1")
        await tab.shows(".device.found", "gpu-1")
        assert await tab.each(".node h3") == ["dra"]


@pytest.mark.parametrize("written", ["a+b&c=d/0123456789<", "a%2Bb%26c%3Dd%2F0123456789%3C"])
async def test_a_token_may_hold_any_sign(world, recorder, nats, tab, written):
    world.add_node().add(lsr("db", 2))
    await recorder.flush()
    async with auditor(nats.url, "a+b&c=d/0123456789<") as it:
        await tab.open(f"{it.url}#token={written}&pod=default/db")
        await tab.shows("#pod", "is bound")


async def test_the_keyboard_the_back_button_a_phone_and_an_unknown_address(world, recorder, nats, tab):
    world.add(device_class()).add_node("gpus", ONE_GPU_PER_ZONE).add(*with_claim(lsr("trainer", 2, SNN)))
    await recorder.flush()
    async with auditor(nats.url) as it:
        await tab.open(f"{it.url}no/such/page")
        await tab.shows("body", "There is no such page")
        await tab.click("a")
        await tab.shows(".tenant", "trainer")

        await tab.type("#search", "")
        await tab.press("Tab")
        await tab.press("ArrowRight")
        assert await tab.evaluate(FOCUSED) == "CPU 1: default/trainer"
        world.add(lsr("other", 2))
        await recorder.flush()
        await tab.shows(".tenant", "other")
        assert await tab.evaluate(FOCUSED) == "CPU 1: default/trainer"
        await tab.press("Tab")
        assert "gpu-0\ndefault/trainer" in await tab.evaluate(FOCUSED)
        await tab.press("Enter")
        await tab.shows("#pod", "default/trainer")

        await tab.evaluate("history.back()")
        await eventually(lambda: tab.evaluate("document.querySelector('#pod').hidden"))
        await tab.evaluate("history.forward()")
        await tab.shows("#pod", "default/trainer")

        await tab.open(f"{it.url}#pod=default/other", width=360, height=700)
        await tab.shows("#pod", "default/other")
        assert max(await tab.each("header *, main *", "it.getBoundingClientRect().right")) <= 360

        # The page draws itself again after the address has changed, and before the browser tells it so.
        await tab.evaluate("location.hash = 'pod=default/trainer'; dispatchEvent(new Event('resize'))")
        await tab.shows("#pod", "default/trainer")
        assert tab.errors == []
