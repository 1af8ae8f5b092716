import asyncio
import json
import os
import pty
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress

import aiohttp

from moorage.auditor import service
from moorage.auditor.access import LOOPBACK, Access
from moorage.events.control import HeartbeatSent
from moorage.lab.processes import Process, free_ports
from moorage.runtime.tasks import cancel_all
from tests.support.auditing import auditor
from tests.support.claims import device, pool
from tests.support.cluster import said
from tests.support.manifests import SNN, lsr, pod
from tests.support.queues import gpu_node, many, queue, queued, victims
from tests.support.waiting import eventually

MOORAGE = ("env", "COLUMNS=200", "TERM=xterm", sys.executable, "-m", "moorage.cli")
HOSTILE = "[bold]\x1b]0;title\x07"


async def command(*arguments):
    process = await asyncio.create_subprocess_exec(
        *MOORAGE, *arguments, stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.STDOUT
    )
    output, _ = await process.communicate()
    return process.returncode, output.decode()


async def status_of(url, **options):
    with suppress(aiohttp.ClientConnectionError):
        async with aiohttp.request("GET", url, **options) as response:
            return response.status


async def test_top_prints_one_frame_or_json_and_stays_live_on_a_terminal(world, recorder, nats):
    world.add_node(HOSTILE).add(lsr("a", 5, SNN), pod(f"big{HOSTILE}", 99)).add_node("idle")
    await recorder.flush()
    top = "top", f"--nats={nats.url}"
    (status, text), (_, as_json) = await asyncio.gather(command(*top), command(*top, "--json", "--rows=1"))
    assert (status, "\x1b" in text, "AAAAA··· ········" in text) == (0, False, True)
    assert "default/big[bold]\\x1b]0;title\\x07  Unschedulable" in text
    nodes = json.loads(as_json)["nodes"]
    assert (nodes["total"], [node["name"] for node in nodes["items"]]) == (2, [HOSTILE])

    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    process, shown = await asyncio.create_subprocess_exec(*MOORAGE, *top, stdout=theirs, stderr=theirs), bytearray()

    def has_shown(words):
        with suppress(BlockingIOError):
            shown.extend(os.read(ours, 2**16))
        return words in shown

    try:
        await eventually(lambda: has_shown(b"1 bound"))
        world.add(lsr("b", 2))
        await recorder.flush()
        await eventually(lambda: has_shown(b"2 bound"))
        process.send_signal(signal.SIGINT)
        await eventually(lambda: has_shown(b"\x1b[?1049l"))  # the screen is given back
        assert (await process.wait(), b"\x1b]0" in shown) == (0, False)
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        os.close(ours)
        os.close(theirs)


async def test_the_auditor_serves_where_it_is_told_and_names_what_stops_it(recorder, nats, tmp_path):
    await recorder.flush()
    address, token = f"{LOOPBACK}:{free_ports(1)[0]}", "correct-horse-battery"
    flags = "auditor", f"--nats={nats.url}", f"--dashboard={address}"
    process = Process("auditor", ["env", f"MOORAGE_DASHBOARD_TOKEN={token}\n", *MOORAGE, *flags], tmp_path / "log")
    try:
        await said(process, f"the dashboard is at http://{address}/")
        url = f"http://{address}/api/summary"
        assert [await status_of(url), await status_of(url, headers={"Authorization": f"Bearer {token}"})] == [401, 200]
        cause = f"cannot serve the dashboard on {address}: address already in use"
        assert await command(*flags) == (1, f"moorage: {cause}; name another address with --dashboard\n")
    finally:
        status = process.stop()
    assert (status, token in process.log.read_text()) == (0, False)


async def test_a_taken_port_is_avoided_if_it_is_the_default_and_waited_for_if_it_was_asked_for(
    nats, caplog, monkeypatch
):
    with ExitStack() as stack:
        address = stack.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()
        monkeypatch.setattr(service, "PORT", address[1])
        with service.listen(Access()) as other:
            assert (other.getsockname()[0], other.getsockname() == address) == (LOOPBACK, False)
        guest = asyncio.create_task(service.run_as_guest(nats.url, Access(address)))
        await eventually(lambda: "address already in use; trying again" in caplog.text)
    assert await eventually(lambda: status_of(f"http://{LOOPBACK}:{address[1]}/")) == 200
    await cancel_all([guest])


async def test_queues_and_explain_give_the_numbers_and_name_who_reclaimed(world, recorder, nats):
    world.add(gpu_node("n"), queue("a", deserved=4), queue("b", deserved=2, limit=3), *many("a", 8))
    world.add(*many("b", 5), queued("lost", "gone"))
    await recorder.flush()
    questions = ["queues"], ["queues", "--json"], ["explain", "b-4"], ["explain", victims(world)[0]]
    answers = await asyncio.gather(*(command(*each, f"--nats={nats.url}") for each in questions))
    table, as_json, waiting, victim = (" ".join(text.split()) for _, text in answers)
    assert "a nvidia.com/gpu 5 - 4 - 1 0 b nvidia.com/gpu 3 - 2 3 1 2 gone" in table
    assert "The queue gone does not exist" in table
    assert [(each["name"], each["standing"]) for each in json.loads(as_json)] == [
        ("a", 1 / 8),
        ("b", 1 / 8),
        ("gone", 0),
    ]
    assert ("The queue b has a limit of 3" in waiting, "b nvidia.com/gpu 3 - 2 3 1 2" in waiting) == (True, True)
    assert "Reclaimed by the queue b from a, by deserved reclaim" in victim


async def test_top_marks_nodes_and_a_stale_log_and_shows_gpus_beside_other_devices(world, recorder, nats):
    down = gpu_node("down")
    down["status"]["conditions"] = [{"type": "Ready", "status": "False"}]
    world.add(down, pool("down", [device(f"vf-{n}", 0) for n in range(120)], node="down"))
    world.add(queued("p", "", 8, nodeName="down")).watcher.write(HeartbeatSent(1000, 15_000))
    await recorder.flush()
    top = sys.executable, "-m", "moorage.cli", "top", f"--nats={nats.url}"
    said = await asyncio.to_thread(subprocess.check_output, top, text=True, env=os.environ | {"COLUMNS": "150"})
    assert [each in said for each in ("down (NotReady)", "8/8 + 0/120", "since 1970-01-01")] == [True] * 3, said
    async with auditor(nats.url) as it:
        assert await it.get("loads") == [100]
