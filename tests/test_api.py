"""`moorage.api`, and the examples of its page."""

import asyncio
import re
import subprocess
import sys
from contextlib import aclosing

import msgspec
import pytest

from moorage import api
from moorage.bus.connection import Bus
from moorage.bus.writer import Writer
from moorage.events.facts import NodeDeleted
from moorage.scheduling import plugins
from tests.support.exports import export
from tests.support.manifests import pod
from tests.support.planning import machine, plan, priority_class, saved
from tests.support.python_page import PAGE, save_examples
from tests.support.world import World


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(plugins, "PLUGINS", plugins.PLUGINS)


def python(folder, arguments):
    done = subprocess.run(f"{sys.executable} {arguments}", shell=True, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def plugin(**members):
    return type("Mine", (api.Plugin,), {"name": "mine"} | members)


def test_the_page_names_all_that_is_exported():
    assert [name for name in api.__all__ if not re.search(rf"`{name}\b", PAGE) or not hasattr(api, name)] == []


def test_the_pages_commands_print_what_it_shows(tmp_path):
    save_examples(tmp_path)
    sessions = re.findall(r"```console\n\$ python (.*?)\n(.*?)```", PAGE, re.DOTALL)
    assert len(sessions) == 2
    assert [(command, python(tmp_path, command)) for command, _ in sessions] == sessions


def test_the_pages_reader_lists_the_decisions_in_an_export(world, tmp_path):
    save_examples(tmp_path)
    world.add_node("n")
    world.submit(pod("small", 1))
    world.submit(pod("huge", 1000))
    export(world, tmp_path / "log.jsonl")
    placed, refused = python(tmp_path, "placements.py log.jsonl").splitlines()
    assert placed == "default/small goes to n"
    assert refused.startswith("default/huge waits: 0/1 nodes")


async def test_the_log_on_nats_is_read_from_a_sequence_and_followed(nats):
    async with Bus(nats.url, "test") as bus:
        writer = Writer(await bus.open_log(), "watcher", 1)
        await writer.append(NodeDeleted("a"), NodeDeleted("b"))
        *_, first, second = [record async for record in api.read_log(nats.url)]
        assert (first.event, second.event) == (NodeDeleted("a"), NodeDeleted("b"))
        async with aclosing(api.read_log(nats.url, after=first.sequence, follow=True)) as records:
            assert await anext(records) == second
            waiting = asyncio.ensure_future(anext(records))
            await writer.append(NodeDeleted("c"))
            assert (await waiting).event == NodeDeleted("c")


async def test_a_message_that_was_stored_twice_is_read_once(world, tmp_path):
    world.add_node("n")
    world.submit(pod("p", 1))
    [placed] = [record for record in world.records if isinstance(record.event, api.PodPlaced)]
    again = placed._replace(sequence=world.records[-1].sequence + 1)
    path = export(world, tmp_path / "log.jsonl", [*world.records, again])
    assert [each.sequence async for each in api.read_log(path) if each.event == placed.event] == [placed.sequence]
    with pytest.raises(api.MoorageError, match="an export cannot be followed"):
        await anext(api.read_log(path, follow=True))


async def test_a_source_without_a_log_is_refused(nats, tmp_path):
    for source, words in ((nats.url, "holds no Moorage log"), (tmp_path / "none", "none: it cannot be read")):
        with pytest.raises(api.MoorageError, match=words):
            await anext(api.read_log(source))


def test_a_simulation_gives_what_moorage_plan_gives_and_leaves_its_input_alone(tmp_path):
    cluster = [*machine(), priority_class("high", 10), pod("old", 10, nodeName="n")]
    new = [pod("urgent", 10, priorityClassName="high"), pod("huge", 1000)]
    before = repr((cluster, new))
    result = api.simulate(new, cluster=cluster)
    assert repr((cluster, new)) == before
    assert [each.fate for each in result.pods] == [api.Fate.PLACED, api.Fate.PENDING]
    assert result.evictions == [api.Eviction("default/old", "n", "default/urgent")]
    assert msgspec.json.decode(msgspec.json.encode(result)) == plan(tmp_path, cluster, new, "--json").forecast
    assert api.simulate(str(tmp_path / "new.yaml"), cluster=tmp_path / "cluster.yaml") == result


def test_a_simulation_starts_from_the_end_of_a_log(world, tmp_path):
    world.add_node("n")
    world.submit(pod("old", 10))
    urgent, log = pod("urgent", 10, priorityClassName="high"), export(world, tmp_path / "log.jsonl")
    result = api.simulate(urgent, log=log, cluster=priority_class("high", 10))
    assert result.evictions == [api.Eviction("default/old", "n", "default/urgent")]


@pytest.mark.parametrize(
    ("manifests", "arguments", "words"),
    [
        (pod("p"), {}, "give the cluster to simulate"),
        (pod("p"), {"cluster": []}, "the files of cluster= hold no Node"),
        ([pod("p"), {"kind": "Pod"}], {"cluster": machine()}, "manifests[1]: line 1: this is not a Kubernetes object"),
        (pod("p", schedulerName="other"), {"cluster": machine()}, "any_scheduler=True plans them"),
        (pod("p"), {"cluster": machine(), "config": "absent.yaml"}, "absent.yaml: it cannot be read"),
    ],
)
def test_bad_input_to_a_simulation_is_refused_with_its_cause(manifests, arguments, words):
    with pytest.raises(api.MoorageError, match=re.escape(words)):
        api.simulate(manifests, **arguments)


def test_the_configuration_file_weighs_a_plugin_once_it_is_registered(tmp_path):
    def score_on_b(weight):
        config = saved(tmp_path / "config.yaml", [{"plugins": {"mine": {"weight": weight}}}])
        [only] = api.simulate(pod("p", 1), cluster=[*machine("a"), *machine("b")], config=config).pods
        return only.placement.node, only.scores[0].by_plugin.get("mine")

    with pytest.raises(api.MoorageError, match=r"plugins\.mine is not a known key"):
        score_on_b(7)
    api.register_plugin(plugin(weight=1, key=lambda *_: (), score=lambda _, pod, node: 100 * (node.name == "b")))
    assert (score_on_b(7), score_on_b(0)) == (("b", 700), ("a", None))


@pytest.mark.parametrize(
    ("events", "hint", "node"),
    [((api.NodeChanged,), True, "n"), ((api.NodeChanged,), False, ""), ((api.PodAdded, api.PodRemoved), True, "")],
)
def test_a_refused_pod_is_tried_again_after_the_events_that_its_plugin_asks_for(events, hint, node):
    def only_ready(_, pod, node):
        return None if "ready" in node.node.labels else api.Refusal("not ready")

    api.register_plugin(plugin(key=lambda *_: (), filter=only_ready, events=events, queueing_hint=lambda *_: hint))
    world = World()
    world.add_node("n")
    assert world.submit(pod("p", 1)).refused
    world.add_node("n", labels={"ready": "yes"})
    assert (world["p"].node or "") == node


def test_a_plugin_that_raises_costs_only_that_node():
    api.register_plugin(plugin(key=lambda *_: (), filter=lambda _, pod, node: {"b": None}[node.name]))
    assert api.simulate(pod("p", 1), cluster=[*machine("a"), *machine("b")]).pods[0].placement.node == "b"
    [group] = api.simulate(pod("p", 1), cluster=machine("a")).pods[0].refusals
    assert group.examples[0].detail == "KeyError: 'a'"


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        (plugin(name="taints"), "Mine: the name taints is taken by moorage.scheduling.plugins.taints.Taints"),
        (plugin(name="first"), "the name first is taken"),
        (plugin(name="My Plugin"), "give it a `name`"),
        (api.Plugin, "give it a `name`"),
        (plugin(weight=101), "from 0 to 100"),
        (plugin(key=lambda *_: (), score=lambda *_: 1), "give it a default `weight`"),
        (plugin(filter=lambda *_: None), "it needs a `key`"),
        (plugin(events=api.NodeChanged), "must be a tuple of cluster event classes"),
        (plugin(events=(api.ClusterEvent,)), "must be a tuple of cluster event classes"),
        (dict, "a plugin is a subclass of Plugin"),
    ],
)
def test_a_plugin_that_could_not_work_is_refused(kind, words):
    first = api.register_plugin(plugin(name="first"))
    with pytest.raises(api.MoorageError, match=re.escape(words)):
        api.register_plugin(kind)
    assert plugins.PLUGINS[-1] is first
