"""The dashboard in headless Chromium. The API server would refuse most of these names, but the log takes any."""

import asyncio
import subprocess
import sys

from moorage.events.base import SHADOW
from moorage.events.control import EpochStarted
from moorage.events.nodes import TrafficReported
from moorage.model.desired import Flow
from tests.support.auditing import auditor
from tests.support.claims import ONE_GPU_PER_ZONE, device, device_class, in_gang, pool, with_claim
from tests.support.manifests import SNN, lsr, node, pod
from tests.support.network import by_name, by_pattern, hypernode
from tests.support.queues import gpu_node, many, queue
from tests.support.shadowing import Shadowed
from tests.support.world import Pen

TOKEN = "correct-horse-battery"
MARKUP = "\"'><img src=x onerror=alert(1)><script>alert(2)</script>"
HOSTILE = f"{MARKUP}\u202e\x1b[2J"
AS_TEXT = f"{MARKUP}\\u{{202e}}\\u{{1b}}[2J"
COLOUR = "getComputedStyle(it).backgroundColor"


async def test_the_page_shows_the_cluster_live_and_in_the_past(world, recorder, nats, tab):
    world.add(device_class()).add_node("gpus", ONE_GPU_PER_ZONE).add(*with_claim(lsr("trainer", 6, SNN)))
    early = await recorder.flush()
    async with auditor(nats.url, TOKEN) as it:
        await tab.open(it.url)
        await tab.shows("#login", "token")
        for token, selector, words in [("wrong", "#notice", "not the token"), (TOKEN, ".tenant", "trainer")]:
            await tab.type("#token", token)
            await tab.click("#login button")
            await tab.shows(selector, words)

        world.add(
            lsr("database", 5, SNN),
            lsr("late", 4, SNN),
            *(node(f"spare-{n:02}", unschedulable=True) for n in range(30)),
        )
        Pen(world, "enforcer").write(TrafficReported("gpus", Flow(10**9, (0, 250 * 10**6, 600 * 10**6))))
        await recorder.flush()
        await tab.shows("#traffic", "BE\t0\t600 Mbit/s")
        await tab.shows("#node-pages", "of 31")
        await tab.shows("#pending", "no single zone has room")
        database, trainer = await tab.each(".tenant i", COLOUR)
        cpus = await tab.each(".cores .cpu", COLOUR)
        assert cpus == [trainer] * 6 + [cpus[-1]] * 2 + [database] * 5 + [cpus[-1]] * 3
        assert (len({database, trainer, cpus[-1]}), await tab.each(".device .held", COLOUR)) == (3, [trainer])

        await tab.click("#node-pages button:last-child")
        await tab.shows("#node-pages", "25")
        assert (await tab.each(".node h3"))[0] == "spare-23"
        await tab.click("#map", across=0.005)
        await tab.shows(".node h3", "gpus")
        await tab.type("#search", "datab")
        await tab.shows(".tenant.found", "database")
        assert await tab.each(".node h3") == ["gpus"]

        await tab.click(".cores .cpu")
        await tab.shows("#pod", "default/trainer")
        assert await tab.each(".timeline b") == ["seen", "reserved", "placed", "bound"]
        await tab.click(".timeline .visit")
        await tab.shows(".timeline .later", "bound")
        await tab.shows("#totals", "0and 1 pending")

        await tab.open(f"{it.url}#at={early}")
        await tab.shows("#position", f"message {early}")
        assert (len(await tab.each(".cores .held")), await tab.each("#slider", "it.value")) == (6, [str(early)])
        await tab.click("#slider", across=0.02)
        await tab.shows("#nodes", "There are no nodes")
        await tab.click("#live")
        await tab.shows(".tenant", "database")

        world.add(node("spare-00"), pod("choosy"))
        await recorder.flush()
        await tab.open(f"{it.url}#pod=default/choosy")
        await tab.shows("#pod", "the best of 2 candidates")
        await tab.shows("#pod", "The highest sum wins")
    await tab.shows("#notice", "the auditor does not answer")
    assert tab.errors == []
    assert [url for url in tab.requested if not url.startswith((it.url, "data:")) or TOKEN in url] == []


async def test_whatever_users_wrote_stays_text(world, recorder, nats, tab):
    labels = {HOSTILE: HOSTILE, "__proto__": "x", "long": "W" * 3000}
    world.add(device_class()).add_node(HOSTILE).add(pool("p", [device(HOSTILE, 0)], node=HOSTILE))
    world.add(*with_claim(lsr(f"bound{HOSTILE}", 2, SNN, labels=labels)))
    world.add(pod("typo", policy=MARKUP), pod("picky", nodeSelector={HOSTILE: "x"}), pod("member", **in_gang(HOSTILE)))
    await recorder.flush()
    async with auditor(nats.url, TOKEN) as it:
        await tab.open(f"{it.url}#token={TOKEN}")
        for selector in (".node h3", ".tenant", ".device", ".message"):
            await tab.shows(selector, AS_TEXT)
        await tab.click(".tenant")
        await tab.shows("#pod .labels", f"{AS_TEXT}={AS_TEXT}")
        await tab.shows("#pod .labels", "__proto__=x")
        await tab.shows(".timeline", f"to {AS_TEXT}")
        for place, name in enumerate(["member", "picky", "typo"], 1):
            await tab.click(f"#pending > :nth-child({place}) button")
            await tab.shows("#pod h2", name)
            await tab.shows("#pod", "<img src=x onerror=alert(1)>")
        await tab.click(".tenant")
        await tab.shows("#pod .labels", "WWW")

        assert await tab.evaluate("[document.images.length, document.scripts.length]") == [1, 1]
        assert await tab.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert TOKEN not in await tab.evaluate("location.href")
        assert tab.errors == []
        attempt = "(() => { try { document.body.innerHTML = '<b>' } catch (error) { return error.message } })()"
        assert "TrustedHTML" in await tab.evaluate(attempt)


async def test_the_page_shows_the_tree_of_queues_as_it_changes(world, recorder, nats, tab):
    world.add(gpu_node("n"))
    await recorder.flush()
    async with auditor(nats.url) as it:
        await tab.open(it.url)
        await tab.shows("#reasons", "No pod is waiting")
        world.add(queue(HOSTILE), queue("a", parent=HOSTILE, deserved=2, limit=5), *many("a", 6))
        await recorder.flush()
        await tab.shows("#queues", "nvidia.com/gpu: 5 used, 2 deserved, 3 borrowed, limit 5")
        await tab.shows("#queues", "1 job waiting")
        world.add(queue("a", parent="gone"))
        await recorder.flush()
        await tab.shows("#queues", "which does not exist")


async def test_the_page_and_top_group_the_nodes_by_network_domain(world, recorder, nats, tab):
    world.add(*map(gpu_node, "abcd"), hypernode("<b>r1", 1, by_pattern("[bd]"), name="rack"))
    await recorder.flush()
    async with auditor(nats.url) as it:
        await tab.open(it.url)
        await tab.shows("#nodes", "rack <b>r1")
        assert await tab.each("#nodes .domain, #nodes h3") == [
            "rack <b>r1",
            "b",
            "d",
            "In no network domain",
            "a",
            "c",
        ]
        world.add(hypernode("r2", 1, by_name("c"), name="rack"))
        await recorder.flush()
        await tab.shows("#nodes", "rack r2")
    top = sys.executable, "-m", "moorage.cli", "top", f"--nats={nats.url}"
    rows = (await asyncio.to_thread(subprocess.check_output, top, text=True)).splitlines()[-4:]
    assert [row.partition("░")[0].removeprefix("<b>r1").split() for row in rows] == [
        ["b"],
        ["d"],
        ["r2", "c"],
        ["(none)", "a"],
    ]


async def test_the_page_shows_the_report_of_shadow_mode_once_there_is_one(world, recorder, nats, tab):
    world.add(gpu_node("n"))
    await recorder.flush()
    async with auditor(nats.url) as it:
        await tab.open(it.url)
        await tab.shows("#reasons", "No pod is waiting")
        assert await tab.each("#shadowing") == []
        shadow = Shadowed(gpu_node("g", cpu="16"), gpu_node("c", 0)).add(pod("hog", 14), pod("late", 1))
        Pen(world, SHADOW, 1).write(
            EpochStarted("test"), *shadow.bind("hog", "g").refuse("late", HOSTILE).wait(5).reports
        )
        await recorder.flush()
        await tab.shows("#shadow", "moorage: on g; strands 6 GPUs")
        await tab.shows("#shadow", f"Unschedulable: {MARKUP}")
        assert tab.errors == []
