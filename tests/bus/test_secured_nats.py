"""What a client can do without a login on the nats-server of `moorage run`, on the oldest and the current server."""

import json
import stat
import sys
from contextlib import AsyncExitStack
from pathlib import Path
from types import SimpleNamespace

import nats.errors
import psutil
import pytest
from nats.js.errors import APIError

from moorage.bus import desired
from moorage.bus.connection import Bus
from moorage.bus.errors import BusError
from moorage.bus.log import STREAM
from moorage.bus.work import CONSUMER, decisions, ensure_consumer
from moorage.lab import programs
from moorage.lab._consumer_relay import RefusedError, checked
from moorage.lab._secured_nats import secured_nats_server
from moorage.lab.errors import LabError
from moorage.lab.nats_server import nats_server
from moorage.lab.processes import Process
from tests.support.cluster import said
from tests.support.logins import EXPECTED, REPORT, logged_in
from tests.support.waiting import eventually

DECISION = "moorage.v1.decision.pod-placed.n.default.p"
FACT = "moorage.v1.fact.node-deleted.n._._"
DESIRED = "moorage.v1.desired.n"
CREATE = f"$JS.API.CONSUMER.CREATE.{STREAM}"
NEXT = f"$JS.API.CONSUMER.MSG.NEXT.{STREAM}"


@pytest.fixture(params=["oldest", "current"])
def program(request, nats_program):
    return nats_program if request.param == "current" else programs.oldest_nats_server()


@pytest.fixture
async def own(program, tmp_path):
    """With both streams, and a decision that waits for a binder."""
    async with AsyncExitStack() as stack:
        server, login = await stack.enter_async_context(secured_nats_server(program, tmp_path / "my data"))
        log = await (await stack.enter_async_context(Bus(login.url, "test"))).open_log()
        await desired.DesiredStates.open(log, 1)
        await ensure_consumer(log)
        for subject in (FACT, DECISION, DESIRED):
            await log.jetstream.publish(subject, b"{}")
        anyone, errors = await stack.enter_async_context(logged_in(server.url))
        yield SimpleNamespace(server=server, login=login, log=log, anyone=anyone, errors=errors)


async def state_of(log):
    """All that a client without a login must leave as it is."""
    streams = [await log.jetstream.stream_info(name) for name in (STREAM, desired.STREAM)]
    binders = await log.jetstream.consumer_info(STREAM, CONSUMER)
    return (
        [(each.config, each.state.messages, each.state.last_seq) for each in streams],
        (binders.created, binders.config, binders.delivered.consumer_seq, binders.num_ack_pending, binders.num_waiting),
    )


async def settle(own):
    """A request through the relay takes longer than all that was sent before it."""
    await own.anyone.jetstream().add_consumer(STREAM, ack_policy="none")


async def test_anyone_may_publish_what_the_charts_auditor_and_enforcer_may_and_nothing_that_writes(own):
    before = await state_of(own.log)
    roles = {attempt.split()[1]: each for attempt, each in EXPECTED.items() if attempt.startswith("publish")}
    allowed = {subject for subject, each in roles.items() if each & {"auditor", "enforcer"}}
    relayed = {CREATE, f"{CREATE}.{CONSUMER}"}
    more = [f"$JS.API.STREAM.{verb}.{STREAM}" for verb in ("CREATE", "SNAPSHOT", "RESTORE")]
    more += [f"$JS.API.STREAM.DELETE.{desired.STREAM}", f"JS.STREAM.DELETE.{STREAM}", "$SYS.REQ.ACCOUNT.PING.CONNZ"]

    found = set()
    for subject in (*roles, *more):
        own.errors.clear()
        await own.anyone.publish(subject)
        await own.anyone.publish("the.end")
        await eventually(lambda: any("the.end" in each for each in own.errors))
        found |= {subject} if len(own.errors) == 1 else set()
    assert found == allowed | relayed

    await settle(own)
    await own.log.jetstream.delete_msg(STREAM, 3)  # the report
    assert [record.subject async for record in own.log.read()] == [FACT, DECISION]
    assert (await state_of(own.log))[1] == before[1]


async def test_no_reply_subject_stores_a_message_or_reaches_the_binders_consumer(own):
    before, anyone = await state_of(own.log), own.anyone
    binders = [
        f"{api}.CONSUMER.{verb}.{STREAM}.{CONSUMER}" for api in ("$JS.API", "JS") for verb in ("MSG.NEXT", "DELETE")
    ]
    others = f"$JS.API.STREAM.PURGE.{STREAM}", f"{CREATE}.x", "$JS.FC.a.b.c.d", "$SYS.REQ.ACCOUNT.PING.CONNZ"
    for number, target in enumerate((DECISION, FACT, DESIRED, REPORT, *others, *binders)):
        await anyone.subscribe(target)  # NATS delivers only where it sees interest
        [first] = await (await anyone.jetstream().pull_subscribe("", f"mine{number}", STREAM)).fetch(1, 30)
        await anyone.publish(first.reply, b"+NXT", reply=target)  # its answer is the decision
        await anyone.jetstream().add_consumer(STREAM, name=f"more{number}", ack_policy="none")
        for _ in range(2):  # both records, and then a status with an empty body, as a request to delete has
            await anyone.publish(f"{NEXT}.more{number}", b'{"batch": 2, "no_wait": true}', reply=target)
        for request in (f"$JS.API.STREAM.INFO.{STREAM}", f"$JS.API.DIRECT.GET.{desired.STREAM}.{DESIRED}", CREATE):
            await anyone.publish(request, reply=target)

        async def answered(number=number):
            consumers = [await own.log.jetstream.consumer_info(STREAM, f"{each}{number}") for each in ("mine", "more")]
            return all(each.delivered.consumer_seq >= 2 for each in consumers)

        await eventually(answered, 10)
    await settle(own)
    assert await state_of(own.log) == before


async def test_a_decision_that_a_binder_holds_cannot_be_acknowledged(own):
    async with decisions(own.log) as puller:
        [held] = await puller.pull(1)
    before = await state_of(own.log)
    await own.anyone.publish(held.message.reply, b"+ACK")
    await own.anyone.publish(f"$JS.API.DIRECT.GET.{desired.STREAM}.moorage.v1.desired.none", reply=held.message.reply)
    await eventually(lambda: len(own.errors) == 2)
    assert await state_of(own.log) == before
    await held.message.ack_sync()
    assert await state_of(own.log) != before


async def test_a_request_for_a_consumer_cannot_name_the_binders_or_aim_at_the_streams_account(own):
    before = await state_of(own.log)
    theirs = (await own.log.jetstream.consumer_info(STREAM, CONSUMER)).config.as_dict() | {"max_ack_pending": 1}
    nameless = {key: value for key, value in theirs.items() if key not in ("name", "durable_name")}
    await own.anyone.subscribe(DESIRED)  # a push consumer waits for such interest
    for subject, config, cause in (
        (f"{CREATE}.{CONSUMER}", theirs, "needs a login"),
        (f"$JS.API.CONSUMER.DURABLE.CREATE.{STREAM}.{CONSUMER}", theirs, "needs a login"),
        (CREATE, nameless | {"name": CONSUMER}, "needs a login"),
        (CREATE, nameless | {"Name": CONSUMER}, "in lower case"),
        *((CREATE, {"deliver_subject": to}, "only to _INBOX.*") for to in (DECISION, DESIRED, f"{NEXT}.{CONSUMER}")),
    ):
        answer = await own.anyone.request(subject, json.dumps({"stream_name": STREAM, "config": config}).encode(), 30)
        assert cause in json.loads(answer.data)["error"]["description"]
    assert await state_of(own.log) == before


@pytest.mark.parametrize(
    ("subject", "body", "cause"),
    [
        (CREATE, b"\xff", "not valid JSON"),
        (CREATE, b"[" * 100_000, "not valid JSON"),
        (CREATE, b"{}", "must be objects"),
        (CREATE, b'{"config": {}, "Config": {"name": "binders"}}', "in lower case"),
        (CREATE, '{"config": {"deliver_\u017fubject": "x"}}'.encode(), "in lower case"),
        (CREATE, b'{"config": {"name": "../obs/binders"}}', "name cannot have"),
        (CREATE, b'{"config": {"name": 7}}', "name cannot have"),
        (f"{CREATE}.binders/", b'{"config": {}}', "name cannot have"),
        (CREATE, b'{"config": {"durable_name": "Binders"}}', "needs a login"),
        (CREATE, b'{"config": {"deliver_subject": "_INBOX.moorage.x"}}', "can deliver only"),
        (CREATE, b'{"config": {"direct": true}}', "needs a login"),
        ("$JS.API.CONSUMER.CREATE.OTHER", b'{"config": {}}', "can read only"),
        (f"$JS.API.STREAM.DELETE.{STREAM}", b'{"config": {}}', "can read only"),
    ],
    ids=range(13),
)
def test_the_relay_names_what_it_refuses(subject, body, cause):
    with pytest.raises(RefusedError, match=cause):
        checked(subject, body)


def test_the_server_gets_only_the_last_of_a_field_that_is_given_twice():
    assert checked(CREATE, b'{"config": {"name": "binders"}, "config": {}}') == b'{"config": {}}'


async def test_anyone_hears_the_events_but_no_answer_to_a_service(own):
    heard = await own.anyone.subscribe(">")
    await own.anyone.flush()
    assert [record.subject async for record in own.log.read()] == [FACT, DECISION]
    async with decisions(own.log) as puller:
        assert await puller.pull(1)
    for subject in (REPORT, DESIRED, FACT):
        await own.log.jetstream.publish(subject, b"last")
    messages = [await heard.next_msg(30) for _ in range(2)]
    assert [(each.subject, each.data) for each in messages] == [(DESIRED, b"last"), (FACT, b"last")]
    assert [record.subject async for record in own.log.read(after=2)] == [REPORT, FACT]


async def test_without_a_login_the_log_is_read_and_an_enforcer_fetches_and_reports(own):
    async with Bus(own.server.url, "test") as bus:
        log = await bus.open_log(create=False)
        async with log.outbox.batch() as batch:
            await batch.add(REPORT, b"{}", None)
            await batch.stored()
        assert [record.subject async for record in log.read()] == [FACT, DECISION, REPORT]
        assert (log.id, (await log.last(FACT)).sequence) == (own.log.id, 1)
        assert (await desired.fetch(log.client, DESIRED)).subject == DESIRED
        with pytest.raises(BusError, match="needs a login; pass --nats-user"):
            await ensure_consumer(log)


async def test_a_subscriber_keeps_a_durable_consumer_of_its_own(own):
    jetstream = own.anyone.jetstream()
    pulled = await jetstream.pull_subscribe(DECISION, "pulled")
    pushed = await jetstream.subscribe(DECISION, durable="pushed")
    for subscription, message in ((pulled, *await pulled.fetch(1, 30)), (pushed, await pushed.next_msg(30))):
        await message.ack_sync(30)
        assert (message.subject, (await subscription.consumer_info()).num_ack_pending) == (DECISION, 0)
    await jetstream.delete_consumer(STREAM, "pulled")
    with pytest.raises(APIError, match="not found"):
        await jetstream.consumer_info(STREAM, "pulled")
    assert own.errors == []


async def test_the_example_subscriber_gets_past_flow_control(own, pytestconfig, tmp_path):
    await own.log.jetstream.purge_stream(STREAM)
    for number in range(80):  # 40 MB, and the server waits for an answer after 32 MB at the latest
        event = {"pod": {"namespace": "default", "name": number}, "placement": {"node": "n"}, "more": "x" * 500_000}
        await own.log.jetstream.publish(DECISION, json.dumps({"event": event}).encode())
    example = [sys.executable, pytestconfig.rootpath / "examples/subscriber.py", own.server.url]
    subscriber = Process("subscriber", example, tmp_path / "subscriber.log")
    try:
        await said(subscriber, "default/79 -> n")
    finally:
        subscriber.stop(0)
    assert subscriber.log.read_text().splitlines() == [f"default/{number} -> n, CPUs shared" for number in range(80)]


async def test_the_relay_outlasts_a_restart_of_the_server(own):
    own.server.process.stop(0)
    own.server.process.start()
    await own.server.ready()

    async def made():
        try:
            return await own.anyone.jetstream().add_consumer(STREAM, ack_policy="none", timeout=1)
        except (nats.errors.Error, TimeoutError):
            return None

    assert (await eventually(made)).stream_name == STREAM


async def test_only_the_owner_can_learn_the_password(program, tmp_path):
    (folder := tmp_path / "data").mkdir()
    (folder / "nats-password").write_text("from a backup")
    (folder / "nats-password").chmod(0o644)
    async with secured_nats_server(program, folder) as (server, login):
        password = Path(login.password_file).read_text().strip()
        (wrong := tmp_path / "wrong").write_text("from a backup")
        with pytest.raises(BusError, match="Authorization Violation"):
            await Bus(login._replace(password_file=str(wrong)).url, "test").connected()
        async with logged_in(login.url) as (client, errors):
            await client.publish(DECISION)
            await client.flush()
        assert (errors, password in str(psutil.Process(server.process.pid).cmdline()) + login.url) == ([], False)
    holders = [path for path in folder.rglob("*") if path.is_file() and password.encode() in path.read_bytes()]
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in holders}
    assert modes == {"nats-password": 0o600, "nats-server.conf": 0o600}


async def test_the_data_directory_of_0_1_0_opens_whole_and_can_go_back(program, tmp_path, pytestconfig):
    """0.1.0 ran nats-server 2.9 without a configuration."""

    async def contents(url):
        async with Bus(url, "test") as bus:
            log = await bus.open_log(create=False)
            stored = [each.message.data async for batch in log.deliveries(None, 0, follow=False) for each in batch]
            waiting = (await log.jetstream.consumer_info(STREAM, CONSUMER)).num_pending
            return log.id, stored, waiting, (await desired.fetch(log.client, DESIRED)).subject

    lines = (pytestconfig.rootpath / "tests/recordings/0.1.0.jsonl").read_bytes().splitlines()
    async with nats_server(programs.oldest_nats_server(), tmp_path) as old, Bus(old.url, "test") as bus:
        log = await bus.open_log()
        await desired.DesiredStates.open(log, 1)
        await ensure_consumer(log)
        await log.jetstream.publish(DESIRED, b"{}")
        for line in lines:
            await log.jetstream.publish(DECISION, line)
    whole = log.id, lines, len(lines), DESIRED
    for _ in range(2):
        async with secured_nats_server(program, tmp_path) as (server, login):
            assert [await contents(url) for url in (server.url, login.url)] == [whole, whole]
    (tmp_path / "jetstream/MOORAGE").rename(tmp_path / "jetstream/$G")  # as docs/migration.md says
    async with nats_server(program, tmp_path) as without_accounts:
        assert await contents(without_accounts.url) == whole


async def test_of_two_logs_in_one_directory_none_is_lost(nats_program, tmp_path, caplog):
    async def log_id(url):
        async with Bus(url, "test") as bus:
            return (await bus.open_log()).id

    ids = []
    for _ in range(2):
        async with secured_nats_server(nats_program, tmp_path) as (_, login):
            ids.append(await log_id(login.url))
        async with nats_server(nats_program, tmp_path) as server:
            ids.append(await log_id(server.url))
    assert (ids[2:], len(set(ids)), "it is kept, but not used" in caplog.text) == (ids[:2], 2, True)


async def test_a_directory_that_cannot_be_used_is_named(nats_program, tmp_path):
    (tmp_path / "nats-password").mkdir()
    with pytest.raises(LabError, match=r"cannot set up nats-server in .*nats-password"):
        await secured_nats_server(nats_program, tmp_path).__aenter__()
