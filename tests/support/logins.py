"""What each of the chart's NATS logins may do, found by trying it on the test's own servers."""

import asyncio
import json
from contextlib import asynccontextmanager
from itertools import product

from nats.aio.client import Client

from moorage.bus import desired
from moorage.bus.access import Access
from moorage.bus.connection import Bus
from moorage.bus.log import STREAM
from moorage.bus.work import CONSUMER, ensure_consumer
from tests.support.waiting import eventually

ROLES = ("watcher", "planner", "allocator", "binder", "registrar", "auditor", "enforcer")
READERS = {"watcher", "planner", "allocator", "registrar", "auditor"}
REPORT = "moorage.v1.report.pinning-reported.n._._"
EXPECTED = {
    "publish moorage.v1.decision.pod-placed.n.default.p": {"planner"},
    "publish moorage.v1.fact.node-deleted.n._._": {"watcher"},
    "publish moorage.v1.outcome.pod-bound.n.default.p": {"binder"},
    f"publish {REPORT}": {"enforcer"},
    "publish moorage.v1.desired.n": {"registrar"},
    "publish moorage.v1.control.epoch-started._._.planner-gpu": {"planner"},
    "publish moorage.v1.checkpoint.checkpoint-written._._.watcher": {"watcher"},
    "publish $JS.API.STREAM.DELETE.MOORAGE": set(),
    "publish $JS.API.STREAM.MSG.DELETE.MOORAGE": set(),
    "publish $JS.API.STREAM.PURGE.MOORAGE": {"watcher"},
    "publish $JS.API.STREAM.UPDATE.MOORAGE": {"watcher"},
    "publish $JS.API.STREAM.PURGE.MOORAGE_NODES": {"registrar"},
    "publish $JS.API.STREAM.MSG.GET.MOORAGE": READERS | {"binder"},
    "publish $JS.API.CONSUMER.CREATE.MOORAGE.mine": READERS,
    "publish $JS.API.CONSUMER.CREATE.MOORAGE": set(),
    "publish $JS.API.CONSUMER.CREATE.MOORAGE.binders": {"planner", "binder"},
    "publish $JS.API.CONSUMER.NAMES.MOORAGE": set(),
    "publish $JS.API.CONSUMER.MSG.NEXT.MOORAGE.binders": {"binder"},
    "publish $JS.API.CONSUMER.DELETE.MOORAGE.binders": {"planner", "binder"},
    "publish _INBOX.planner.x": set(),
    "subscribe _INBOX.planner.>": {"planner"},
    "subscribe moorage.v1.desired.n": {"enforcer"},
    "subscribe >": set(),
}


@asynccontextmanager
async def logged_in(url):
    """Yields a client, and the errors that its server has sent."""
    client, errors = Client(), []

    async def note(error):
        errors.append(str(error))

    await client.connect(**Access.parse(url).options(), error_cb=note)
    try:
        yield client, errors
    finally:
        async with asyncio.timeout(10):  # it can wait forever for a server that has died
            await client.close()


async def permitted(pods):
    """The body is no JSON, so a request that is let through still does nothing."""
    found = {attempt: set() for attempt in EXPECTED}
    for role in ROLES:
        async with logged_in(pods.url_of(role)) as (client, errors):
            for attempt in EXPECTED:
                verb, subject = attempt.split()
                await (client.publish(subject, b"x") if verb == "publish" else client.subscribe(subject))
            await client.publish("the.end")
            await eventually(lambda errors=errors: any("the.end" in each for each in errors))
        for attempt in EXPECTED:
            verb, subject = attempt.lower().split()
            mapped = subject.replace("$js.api.", "js.") if role in ("auditor", "enforcer") else subject
            if not any(verb[:7] in each and f'to "{mapped}"' in each.lower() for each in errors):
                found[attempt].add(role)
    return found


async def assert_side_doors_are_shut(pods):
    """NATS checks no permission on where a reply or a push consumer's messages go."""
    targets = "moorage.v1.fact.misdirected._._._", "moorage.v1.desired.misdirected"
    async with (
        Bus(pods.url, "test") as bus,
        logged_in(pods.url_of("enforcer")) as (enforcer, _),
        logged_in(pods.url_of("auditor")) as (auditor, _),
    ):
        log = await bus.open_log(replicas=3)
        await desired.DesiredStates.open(log, 1, 3)
        await ensure_consumer(log)
        await log.jetstream.publish("moorage.v1.control.filler._._.test", b"x")
        pushed = await enforcer.subscribe(targets[1])
        await enforcer.flush()

        for client, target in product((enforcer, auditor), targets):
            await client.publish(f"$JS.API.STREAM.INFO.{STREAM}", reply=target)
        await enforcer.publish(REPORT, b"x", reply=targets[1])
        await auditor.jetstream().add_consumer(STREAM, name="aimed", deliver_subject=targets[1], ack_policy="none")
        renamed = {"stream_name": STREAM, "config": {"name": CONSUMER, "ack_policy": "explicit", "max_ack_pending": 1}}
        await auditor.request(f"$JS.API.CONSUMER.CREATE.{STREAM}.other", json.dumps(renamed).encode(), timeout=30)
        await auditor.jetstream().add_consumer(STREAM, name="idle", deliver_policy="new", ack_policy="none")
        for api in ("$JS.API", "JS"):  # the answer is a status without a body, which passes for a request to delete
            pull, delete = f"$JS.API.CONSUMER.MSG.NEXT.{STREAM}.idle", f"{api}.CONSUMER.DELETE.{STREAM}.{CONSUMER}"
            await auditor.publish(pull, b'{"no_wait": true}', reply=delete)
        await auditor.request(pull, b'{"batch": 1, "expires": 500000000}', timeout=30)
        await enforcer.jetstream().stream_info(STREAM)

        for _ in range(2):  # enforcers share an account, so one's misdirected answers do reach another
            assert b"MOORAGE" in (await pushed.next_msg(30)).data
        assert await desired.fetch(log.client, targets[1]) is None
        await log.jetstream.publish(targets[1], b"from the registrar")
        assert (await pushed.next_msg(30)).data == b"from the registrar"
        assert (await log.jetstream.consumer_info(STREAM, "aimed")).delivered.consumer_seq == 0
        assert (await log.jetstream.consumer_info(STREAM, CONSUMER)).config.max_ack_pending > 1
        assert await log.last(targets[0]) is None

        await log.client.publish(REPORT, b"x", reply=f"{targets[1]}-from-the-streams-own-account")
        await eventually(lambda: desired.fetch(log.client, f"{targets[1]}-from-the-streams-own-account"))
