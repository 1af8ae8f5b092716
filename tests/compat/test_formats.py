"""What release 0.1.0 stored still means the same. `tests/history/test_exports.py` opens the log that it recorded."""

import json

import msgspec
import pytest
import yaml

from tests.compat.formats import format_lines
from tests.compat.names import RELEASE, resolve
from tests.compat.stored import restore, saved_items, woken

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def lines(file):
    return (RELEASE / file).read_text().splitlines()


def saved_again(items):
    return [json.loads(item) for item in resolve("moorage.scheduling.checkpoint", "save")(restore(items))]


def as_far_as(old, new):
    """`new` without the fields that `old` does not have."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: as_far_as(old[key], value) for key, value in new.items() if key in old}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(as_far_as, old, new))
    return new


def test_the_stored_formats_only_grow():
    now = set(format_lines())
    if gone := [line for line in lines("formats.txt") if line not in now]:
        pytest.fail("\n".join(["These no longer hold:", *gone]), pytrace=False)


@pytest.mark.parametrize("old", list(map(json.loads, lines("shapes.jsonl"))), ids=lambda old: old["pod"]["ref"]["name"])
def test_a_stored_pod_has_the_same_shape_hash(old):
    pod = msgspec.json.decode(json.dumps(old["pod"]), type=resolve("moorage.model.pods", "Pod"))
    assert resolve("moorage.scheduling.queue", "shape_of")(pod, old["devices"].encode()) == old["shape"]


def test_a_checkpoint_with_all_twelve_kinds_of_item_is_restored_whole():
    old = saved_items()
    assert len({item["type"] for item in old}) == 12
    new = saved_again(old)
    assert [item for item in old if not any(as_far_as(item, each) == item for each in new)] == []


def test_the_pods_of_a_checkpoint_wake_for_the_reasons_that_it_stored():
    assert woken(saved_items()) == ({"eased", "stirred"}, {"awaits"})


@pytest.mark.parametrize("name", lines("checkpoint/sets.txt"))
def test_a_set_keeps_its_name_in_checkpoints(name):
    mark = {"type": "Mark", "of": name, "key": "member"}
    assert mark in saved_again([*saved_items(), mark])


def test_a_configuration_with_every_key_gives_the_same_settings():
    document = resolve("moorage.planner.configuration.parsing", "parse")((RELEASE / "configuration.yaml").read_bytes())
    new = json.loads(msgspec.json.encode({"document": document, "planner": document.planner_config()}))
    old = json.loads((RELEASE / "configuration.json").read_text())
    assert as_far_as(old, new) == old
    assert new["planner"]["weights"] == old["planner"]["weights"]


def test_that_configuration_has_every_key():
    written = yaml.safe_load((RELEASE / "configuration.yaml").read_text())
    for words in map(str.split, lines("formats.txt")):
        if words[0] == "setting" and len(words) == 2:
            part = written
            for key in words[1].split("."):
                assert key in part, words[1]
                part = part[key]
