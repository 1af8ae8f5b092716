import asyncio
import socket
from contextlib import ExitStack, suppress

import pytest

from moorage.auditor.access import LOOPBACK, Access
from moorage.auditor.lookout import Lookout
from moorage.bus.connection import Bus
from moorage.bus.log import STREAM
from moorage.events.nodes import TrafficReported
from moorage.events.records import Origin, encode
from moorage.events.subjects import subject_of
from moorage.lab.hardware import Hardware
from moorage.lab.processes import Process, free_ports
from moorage.model.desired import Flow
from moorage.model.values import InvalidValueError
from moorage.runtime.tasks import cancel_all
from tests.support.auditing import Recorder, auditor
from tests.support.claims import device, pool
from tests.support.cluster import said
from tests.support.manifests import SNN, lsr
from tests.support.waiting import eventually
from tests.support.world import Pen, World

TOKEN = "correct-horse-battery"


async def tenants(it, **query):
    return [pod["name"] for node in (await it.get("nodes", **query))["items"] for pod in node["pods"]]


async def until_tenants(it, names):
    async def probe():
        status, answer = await it.answer("api/nodes")
        return status == 200 and [pod["name"] for node in answer["nodes"]["items"] for pod in node["pods"]] == names

    await eventually(probe)


async def test_the_present_is_followed_and_any_past_moment_can_be_visited_in_any_order(world, recorder, nats):
    world.add_node().add(lsr("first", 2))
    early = await recorder.flush()
    async with auditor(nats.url) as it, auditor(nats.url) as copy:
        assert await tenants(it) == ["first"]
        world.add(lsr("second", 2))
        middle = await recorder.flush()
        world.delete("first")
        await recorder.flush()
        await until_tenants(it, ["second"])
        assert await tenants(copy) == ["second"]
        visits = [await tenants(it, at=at) for at in (early, middle, early, 1, "2999-01-01")]
        assert visits == [["first"], ["first", "second"], ["first"], [], ["second"]]
        assert "not yet listed" in (await it.answer("api/summary", at=1))[1]["doubt"]

        gone = (await it.get("pods/default/first"))["explanation"]
        assert [entry["stage"] for entry in gone["timeline"]] == ["seen", "placed", "bound", "deleted"]
        assert (await it.get("pods/default/first", at=early))["explanation"]["deleted"] is False


async def test_devices_lie_in_the_zones_that_the_planner_of_the_day_would_give_them(nats, recorder):
    recorder.world = world = World(zone_attributes=("socket",))
    world.add_node().add(pool("n", [device("gpu-0", 0, {"socket": 1})]))
    early = await recorder.flush()

    async def zone(**query):
        return (await it.get("nodes", **query))["items"][0]["devices"][0]["zone"]

    async def is_in_zone_zero():
        return await zone() == 0

    async with auditor(nats.url) as it:
        assert await zone() == 1
        world.config = World().config
        world.restart_planner()
        await recorder.flush()
        await eventually(is_in_zone_zero)
        assert await zone(at=early) == 1


async def test_traffic_counts_from_its_report_on_and_only_under_its_own_node(world, recorder, nats):
    world.add_node("a").add_node("b")
    before = await recorder.flush()
    Pen(world, "enforcer").write(TrafficReported("a", Flow(100, (1, 2, 3))))
    await recorder.flush()
    forged = encode(Origin(recorder.log.id, "enforcer"), TrafficReported("b", Flow(100, (9, 9, 9))))
    await recorder.log.jetstream.publish(subject_of(TrafficReported("a"), ""), forged)
    async with auditor(nats.url) as it:
        assert (await it.get("summary"))["traffic"]["egress"] == {"capacity": 100, "rates": [1, 2, 3]}
        assert [bool(node["traffic"]) for node in (await it.get("nodes"))["items"]] == [True, False]
        assert (await it.get("summary", at=before))["traffic"] is None


async def test_a_missing_log_is_named_and_never_made_and_a_new_one_is_taken_up(nats):
    async with auditor(nats.url) as it, Bus(nats.url, "test") as bus:
        for _ in range(2):
            assert await it.answer("api/summary") == (503, {"error": f"NATS at {nats.url} holds no Moorage log"})
        for name in ("old", "new"):
            log = await bus.open_log()
            last = await Recorder(World().add_node().add(lsr(name, 2)), log).flush()
            await until_tenants(it, [name])
            assert await tenants(it, at=last) == [name]
            await log.jetstream.delete_stream(STREAM)


async def test_it_works_with_a_login_that_can_only_read(world, nats_program, tmp_path, pytestconfig):
    manual = (pytestconfig.rootpath / "docs/dashboard.md").read_text()
    permissions = manual.partition("```hocon\n")[2].partition("```")[0]
    assert "publish" in permissions  # without any, the login could do everything
    users = f"{{user: writer, password: w}}, {{user: reader, password: r, {permissions}}}"
    [port] = free_ports(1)
    (config := tmp_path / "nats.conf").write_text(f"authorization {{users: [{users}]}}")
    flags = "--jetstream", "--store_dir", tmp_path, "--addr", LOOPBACK, "--port", port
    server = Process("nats-server", [nats_program, "--config", config, *flags], tmp_path / "nats.log")
    try:
        await said(server, "Server is ready")
        async with Bus(f"nats://writer:w@{LOOPBACK}:{port}", "test") as bus:
            recorder = Recorder(world.add_node().add(lsr("a", 2)), await bus.open_log())
            world.write_checkpoints()
            early = await recorder.flush()
            async with auditor(f"nats://reader:r@{LOOPBACK}:{port}") as it:
                assert await tenants(it) == ["a"]
                world.add(lsr("b", 2))
                last = await recorder.flush()
                await until_tenants(it, ["a", "b"])
                assert (await tenants(it, at=early), (await it.get("log"))["last"]) == (["a"], last)
                assert (await it.get("pods/default/b"))["explanation"]["pod"]["node"] == "n"
        assert "Violation" not in server.log.read_text()
    finally:
        server.stop(grace_seconds=0)


async def test_nothing_is_read_or_kept_while_nobody_looks(world, recorder, nats):
    world.add_node()
    await recorder.flush()

    async def consumers():
        return (await recorder.log.verify()).consumer_count

    async def has_let_go():
        return await consumers() == 0

    async with Bus(nats.url, "test") as bus:
        lookout = Lookout(bus, linger_seconds=0.5)
        task = asyncio.create_task(lookout.run())
        scenes = []
        for _ in range(2):
            await eventually(has_let_go)
            async with lookout.at() as scene, lookout.at() as same:
                assert (scene.cluster.summary().nodes, same is scene) == (1, True)
                scenes.append(scene)
            await eventually(consumers)
        assert scenes[0] is not scenes[1]
        await cancel_all([task])


async def test_bad_questions_are_refused_with_their_cause(world, recorder, nats):
    await recorder.flush()
    refusals = [
        ("api/nodes", {"limit": 51}, 400, "limit is '51'; it must be a whole number from 0 to 50"),
        ("api/pending", {"offset": "-1"}, 400, "offset is '-1'"),
        ("api/summary", {"at": "<soon>"}, 400, "'<soon>' is not a moment"),
        ("api/summary", {"at": 999_999}, 404, "there is no message 999999"),
        ("api/summary", {"at": "2001-01-01"}, 404, "the log does not reach back to 2001-01-01"),
        ("api/pods/default/%3E.%2A%20x", {}, 404, "the log knows no pod '>.* x'"),
        (f"api/pods/default/{'x' * 5000}", {}, 400, "longer than 253"),
        ("api.py", {}, 404, "Not Found"),
        ("api/nodes", {"method": "POST"}, 405, "Method Not Allowed"),
        ("api/nodes", {"headers": {"Sec-Fetch-Site": "cross-site"}}, 403, "another site"),
        *(
            (path, {"headers": {"Host": host}}, 403, "only to localhost")
            for path in ("", "api/nodes")
            for host in ("rebound.example:8470", "127.0.0.1.example", "localhost.example", "")
        ),
    ]
    async with auditor(nats.url) as it:
        for path, options, status, words in refusals:
            found, answer = await it.answer(path, **options)
            assert (found, words in answer["error"]) == (status, True), (path, options, answer)
        for host in ("localhost:9000", "[::1]:8470", "127.0.0.1"):
            assert (await it.answer("api/summary", headers={"Host": host}))[0] == 200


async def test_with_a_token_every_question_needs_it_under_any_host_name(world, recorder, nats):
    world.add_node().add(lsr("a", 2))
    await recorder.flush()
    async with auditor(nats.url, TOKEN) as it:
        for route in ("log", "summary", "loads", "nodes", "pending", "pods/default/a"):
            given = ["", TOKEN, f"Bearer {TOKEN[:-1]}", "Bearer é", f"Bearer {TOKEN}"]
            answers = [
                await it.answer(f"api/{route}", headers={"Authorization": each, "Host": "a.example"}) for each in given
            ]
            assert [status for status, _ in answers] == [401, 401, 401, 401, 200]


@pytest.mark.parametrize(
    ("host", "token", "words"),
    [
        ("0.0.0.0", None, "needs a token"),
        ("::", None, "needs a token"),
        ("a.example", None, "needs a token"),
        (LOOPBACK, "short", "16 to 1024"),
    ],
)
def test_anywhere_but_loopback_takes_a_sound_token(host, token, words):
    with pytest.raises(InvalidValueError, match=words):
        Access((host, 8470), token)


async def test_clients_that_stall_get_few_connections_one_answer_each_and_little_time(world, recorder, nats):
    world.add_node("n", Hardware(cores_per_zone=64)).add(lsr("a", 100, SNN))
    await recorder.flush()
    question = b"GET /api/nodes HTTP/1.1\r\nHost: localhost\r\n\r\n"

    async def all_that_comes(client):
        received = b""
        with suppress(ConnectionError):
            while data := await asyncio.get_running_loop().sock_recv(client, 2**16):
                received += data
        return received

    async with auditor(nats.url, connections=2, seconds=1.5) as it:
        await it.get("nodes")
        with ExitStack() as stack:

            def connect(sending=b""):
                (client := stack.enter_context(socket.create_connection((LOOPBACK, it.port)))).sendall(sending)
                client.setblocking(False)
                return client

            assert (await all_that_comes(connect(question * 20))).count(b"HTTP/1.1 200") == 1
            silent, halfway = connect(), connect(question[:20])
            assert await all_that_comes(connect(question)) == b""
            assert [await all_that_comes(silent), await all_that_comes(halfway)] == [b"", b""]
        assert await tenants(it) == ["a"]
