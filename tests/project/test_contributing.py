"""The examples of docs/contributing.md run as they stand, and the files that it names exist."""

import re
from pathlib import Path

import pytest

from moorage import api
from moorage.events.decisions import EvictionRequested
from moorage.scheduling import _actions, plugins
from tests.support.manifests import node, pod
from tests.support.world import World

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/contributing.md").read_text()
SCAVENGER = {"example.com/scavenger": ""}


def example(name):
    [code] = re.findall(rf"```python\n# {name}\n(.*?)```", PAGE, re.DOTALL)
    exec(code, names := {})
    return names


def test_the_filter_passes_its_test_and_the_test_needs_the_filter(monkeypatch):
    [test] = [each for name, each in example("test_alone.py").items() if name.startswith("test_")]
    with pytest.raises((AssertionError, TypeError)):
        test()
    monkeypatch.setattr(plugins, "PLUGINS", plugins.PLUGINS)
    api.register_plugin(example("alone.py")["Alone"])
    test()


@pytest.fixture
def world(monkeypatch):
    allocate, *others = _actions.ACTIONS
    monkeypatch.setattr(_actions, "ACTIONS", (allocate, example("scavengers.py")["EvictScavengers"], *others))
    return World().add(node("a"), node("b"))


def evicted(world):
    return sorted({each.pod.name for each in world.events(EvictionRequested)})


def test_the_policy_evicts_whatever_the_priority_and_only_where_it_allows_the_whole_set(world):
    world.add(*(pod(f"a{number}", 4, nodeName="a", priority=1, labels=SCAVENGER) for number in range(4)))
    world.add(pod("b0", 12, nodeName="b", priority=9, labels=SCAVENGER), pod("service", 4, nodeName="b"))
    assert (world.submit(pod("whole", 16)).node, evicted(world)) == (None, [])
    assert (world.submit(pod("p", 12)).node, evicted(world)) == ("b", ["b0"])


def test_the_policy_evicts_nobody_while_evictions_are_paused(world):
    switch = {"name": "kube-system", "labels": {"scheduling.moorage.io/paused": "evictions"}}
    world.add({"kind": "Namespace", "metadata": switch})
    world.add(*(pod(name, 16, nodeName=name, labels=SCAVENGER) for name in "ab"))
    assert (world.submit(pod("p", 12)).node, evicted(world)) == (None, [])


def test_every_file_and_folder_that_it_names_exists():
    packages = [ROOT / "libs/moorage", ROOT / "services/moorage"]
    roots = [ROOT, *packages, packages[0] / "scheduling", packages[1] / "cli"]
    named = set(re.findall(r"`([\w/.]+(?:/|\.py|\.yaml))`", PAGE)) | set(re.findall(r"`(tests/\w+)`", PAGE))
    missing = {each for each in named if not any((root / each).exists() for root in roots)}
    assert (missing, len(named) > 40) == ({"scheduling/plugins/_alone.py"}, True)


def test_the_policy_obeys_a_pods_preemption_policy(world):
    world.add(*(pod(name, 16, nodeName=name, labels=SCAVENGER) for name in "ab"))
    assert (world.submit(pod("p", 12, preemptionPolicy="Never")).node, evicted(world)) == (None, [])


def test_preempt_does_not_evict_again_for_a_pod_that_a_later_action_has_nominated(monkeypatch):
    *others, reserve = _actions.ACTIONS
    monkeypatch.setattr(_actions, "ACTIONS", (*others, example("scavengers.py")["EvictScavengers"], reserve))
    slow = pod("scavenger", 16, nodeName="a", priority=9, labels=SCAVENGER, terminationGracePeriodSeconds=30)
    world = World().add(
        node("a"), node("b"), slow, pod("low", 8, nodeName="b"), pod("high", 8, nodeName="b", priority=9)
    )
    world.put(pod("p", 16, priority=5))
    world.think()  # the eviction is asked for, and has not landed
    world.remove("high")
    world.think()
    assert evicted(world) == ["scavenger"]
