"""The configuration file: what it means, how its mistakes are worded, and how it is followed."""

import json
import logging
import re
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from moorage.cli._flags.groups import PlannerFlags
from moorage.cli._hosting.services import config_source
from moorage.kube.errors import StatusError, UnreachableError
from moorage.kube.manifests import shipped
from moorage.model.config import PlannerConfig
from moorage.model.waivers import Waiver
from moorage.planner.configuration import checking
from moorage.planner.configuration import source as sources
from moorage.planner.configuration.errors import ConfigError
from moorage.planner.configuration.names import USUAL_LEASES, name_in_use
from moorage.planner.configuration.parsing import parse
from moorage.planner.configuration.schema import schema, schema_text
from moorage.planner.configuration.source import ConfigSource
from moorage.runtime.tasks import first_to_end
from tests.support.waiting import eventually

EVERYTHING = """
schedulerNames: [a, b, a]
plugins: {taints: {weight: 0}, numa: {weight: 7, enabled: true}, cordon: {}}
strategies: {node: MostAllocated, numa: DistributeEvenly}
zoneAttributes: [example.com/zone]
anyZoneDrivers: [channel.example.com]
timeouts: {attach: 1m, gang: 1.5h, reissue: 500ms, starvation: never}
preemption: false
volcanoQueues: [research]
waivers: [reservations]
"""


class Leases:
    """Stands in for the API server."""

    def __init__(self):
        self.specs, self.error = {}, None

    def hold(self, lease, age=0, holder="them"):
        renewed = (datetime.now(UTC) - timedelta(seconds=age)).isoformat()
        self.specs[lease] = {"holderIdentity": holder, "leaseDurationSeconds": 300, "renewTime": renewed}
        return self

    async def request(self, method, path):
        lease = path.partition("/namespaces/")[2].replace("/leases/", "/")
        if self.error or lease not in self.specs:
            raise self.error or StatusError(404, "not found")
        return json.dumps({"spec": self.specs[lease]}).encode()


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "moorage.yaml").write_text("preemption: false")
    return path


async def polled(source, client=None, times=4):
    for _ in range(times):
        await source.poll(client or Leases())
    return source.config


def errors(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno == logging.ERROR]


def test_every_key_reaches_the_planner():
    assert parse(EVERYTHING.encode()).planner_config() == PlannerConfig(
        scheduler_names=("a", "b"),
        weights={"taints": 0, "numa": 7},
        node_strategy="MostAllocated",
        numa_strategy="DistributeEvenly",
        zone_attributes=("example.com/zone",),
        any_zone_drivers=("channel.example.com",),
        attach_timeout_ms=60_000,
        gang_timeout_ms=5_400_000,
        reissue_ms=500,
        starvation_ms=0,
        preemption=False,
        volcano_queues=("research",),
        waivers=("reservations",),
    )


@pytest.mark.parametrize("text", ["", "# nothing\n", "---\n", "{}", "waivers:\nplugins:\n  numa:\n", "\ufeff"])
def test_a_file_that_says_nothing_means_the_defaults(text):
    assert parse(text.encode()).planner_config() == PlannerConfig()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", ["timeouts:\r\n  gang: 1s\r\n", '{\r\n\t"$schema": "x", "timeouts": {"gang": "1s"}}'])
def test_yaml_and_json_are_read_as_any_editor_saves_them(text, encoding):
    assert parse(text.encode(encoding)).planner_config() == PlannerConfig(gang_timeout_ms=1000)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("schedulerName: [a]", "schedulerName is not a known key (did you mean schedulerNames?)"),
        ("timeouts: {xyz: 1s}", "timeouts.xyz is not a known key (known: attach, gang, reissue, starvation)"),
        ("plugins: {NodeAffinity: {}}", "plugins.NodeAffinity is not a known key (did you mean node-affinity?)"),
        ("plugins: {numa: {wieght: 1}}", "plugins.numa.wieght is not a known key (did you mean weight?)"),
        ("plugins: {numa: 3}", "plugins.numa is 3, but must be a mapping, with keys out of enabled, weight"),
        ("plugins: {numa: {weight: 101}}", "plugins.numa.weight is 101, but must be a whole number from 0 to 100"),
        ("plugins: {numa: {weight: true}}", "plugins.numa.weight is true, but must be a whole number"),
        ("plugins: {cordon: {weight: 1}}", "must be 0, since cordon has no score"),
        ("plugins: {taints: {enabled: false}}", "since taints evaluates a hard rule; weight: 0 switches off its score"),
        ("strategies: {node: mostallocated}", "LeastFragmented, MostAllocated (did you mean MostAllocated?)"),
        ("waivers: [reservations, elastic-quota]", "waivers[1] is 'elastic-quota', but must be one of"),
        ("waivers: [reservation]", "(did you mean reservations?)"),
        ("waivers: reservations", "waivers is 'reservations', but must be a list"),
        ("timeouts: {gang: 5}", "timeouts.gang is 5, but must be a duration above zero"),
        ("timeouts: {gang: 0.0s}", "timeouts.gang is '0.0s', but must be a duration above zero"),
        ("timeouts: {starvation: 0s}", "must be never, or a duration"),
        ("schedulerNames: []", "schedulerNames is empty, but must be a list of at least one"),
        ('schedulerNames: ["a\\n"]', "schedulerNames[0] is 'a\\n', but must be a name that Kubernetes allows"),
        ("schedulerLeases: {a: [b]}", "schedulerLeases.a[0] is 'b', but must be a Lease, as NAMESPACE/NAME"),
        ("schedulerLeases: {A: []}", "the key schedulerLeases.A must be a name"),
        ("- a", "the file is a list, but must be a mapping"),
        ("a: 1\nb: c: d", "line 2 is not valid YAML"),
        ("a: 1\n---\nb: 1", "line 3 starts a second document"),
        ("preemption: 2024-02-31", "preemption is '2024-02-31', but must be true or false"),
        ("a: \x01", "line 1 is not valid YAML"),
        ("timeouts:\n  gang: 1s\n  gang: 2s", "line 3 gives 'gang' a second value"),
        ('{"waivers": [],\n"waivers": ["a"]}', "line 2 gives 'waivers' a second value"),
        ("plugins: &a {numa: *a}", "line 1 has the alias 'a', but no such anchor ends above"),
        ("\n".join(f"k{n}: 1" for n in range(7)), "; and 2 more"),
        pytest.param("[" * 100_000, "line 1 is nested more than 100 levels deep", id="deep"),
        ("schedulerNames: [Zürich\udcff]", "schedulerNames[0] is 'Zürich\ufffd', but must be a name"),
        ("# üüüüüüüü\n\na: \x01\n\n\n", "line 3 is not valid YAML: it holds the character '\\x01'"),
        ("timeouts: {gang:1s}", "timeouts.gang:1s is not a known key"),
        ("waivers: [~]", "waivers[0] is empty, but must be one of"),
        ("waivers: {a: [b]}", "waivers is a mapping, but must be a list"),
        ("schedulerLeases: {a: [b/c], d: [e]}", "schedulerLeases.d[0] is 'e'"),
    ],
)
def test_a_mistake_is_named_in_one_line(text, words):
    with pytest.raises(ConfigError, match=re.escape(words)) as raised:
        parse(text.encode(errors="surrogateescape"))
    assert "\n" not in str(raised.value)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_every_fault_is_found_as_the_validator_of_0_1_0_found_it():
    wrong = {"a": {"b": 1, "c": 2}, "timeouts": {"gang": 5, "attach": None, "x": None}, "schedulerLeases": {"A": None}}
    wrong |= {"plugins": {"cordon": {"weight": 1, "enabled": False}, "y": {}}, "waivers": ["z"], "preemption": {"a": 1}}
    assert checking.faults_in(wrong) == list(checking.faults(wrong, schema()))
    assert len(checking.faults_in(wrong)) == 9


def test_what_is_no_file_is_refused_with_its_path(tmp_path):
    for path, words in ((tmp_path / "none", "it cannot be read: No such file"), (tmp_path, "it is not a regular file")):
        with pytest.raises(ConfigError, match=re.escape(f"{path}: {words}")):
            ConfigSource(path)


async def test_a_flag_wins_even_at_its_default_and_that_is_said(file, caplog):
    file.write_text(EVERYTHING)
    source = config_source(PlannerFlags(file, "moorage", gang_timeout="10m"))
    written = parse(EVERYTHING.encode()).planner_config()
    assert source.config == replace(written, scheduler_names=("moorage",), gang_timeout_ms=600_000)
    await source.admit(Leases())
    assert caplog.messages == [f"{flag} overrides what {file} says" for flag in ("--scheduler-name", "--gang-timeout")]


async def test_a_bad_or_missing_file_is_said_once_and_the_last_good_one_stays(file, caplog):
    source = ConfigSource(file)
    file.write_text("preemptoin: true")
    assert not (await polled(source)).preemption
    file.unlink()
    assert not (await polled(source)).preemption
    assert ["did you mean preemption" in each for each in errors(caplog)] == [True, False]
    file.write_text("preemption: true")
    assert (await polled(source)).preemption


async def test_a_file_that_is_caught_half_written_is_not_taken(file):
    source = ConfigSource(file)
    file.write_text("")
    assert not (await polled(source, times=1)).preemption


async def test_a_swapped_symlink_is_followed(tmp_path):
    for name, text in (("old", "preemption: false"), ("new", "preemption: true ")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "config").write_text(text)
        (tmp_path / f"to-{name}").symlink_to(name)
    (tmp_path / "config").symlink_to("to-old/config")
    source = ConfigSource(tmp_path / "config")
    (tmp_path / "to-new").replace(tmp_path / "to-old")
    assert (await polled(source)).preemption


async def test_a_name_is_taken_on_reload_only_once_its_lease_is_known_to_be_free(file, caplog):
    source, leases = ConfigSource(file), Leases().hold("volcano-system/volcano")
    file.write_text("schedulerNames: [volcano]")
    assert (await polled(source, leases)).scheduler_names == ("moorage",)
    leases.specs, leases.error = {}, UnreachableError("no answer")
    assert (await polled(source, leases)).scheduler_names == ("moorage",)
    assert ["holds the Lease volcano-system/volcano" in each for each in errors(caplog)] == [True, False]
    leases.error = None
    assert (await polled(source, leases)).scheduler_names == ("volcano",)


@pytest.mark.parametrize(
    ("leases", "named", "in_use"),
    [
        (Leases, {}, False),
        (lambda: Leases().hold("kube-system/kube-scheduler"), {}, True),
        (lambda: Leases().hold("kube-system/kube-scheduler", age=301), {}, False),
        (lambda: Leases().hold("kube-system/kube-scheduler", holder=""), {}, False),
        (lambda: Leases().hold("kube-system/kube-scheduler"), {"default-scheduler": ()}, False),
        (lambda: Leases().hold("a/c"), {"default-scheduler": ("a/b", "a/c")}, True),
    ],
)
async def test_only_a_lease_that_is_held_and_has_not_expired_keeps_a_name(leases, named, in_use):
    assert bool(await name_in_use(leases(), ["moorage", "default-scheduler"], named)) == in_use


async def test_a_scheduler_that_comes_back_is_reported(file, caplog, monkeypatch):
    monkeypatch.setattr(sources, "_NAME_CHECK_SECONDS", 0.001)
    file.write_text("schedulerNames: [volcano]")
    watching = ConfigSource(file).watch_names(Leases().hold("volcano-system/volcano"))
    await first_to_end(watching, eventually(lambda: caplog.messages))
    assert ["two schedulers place the same pods" in each for each in caplog.messages] == [True]


def test_the_shipped_role_may_read_the_usual_leases():
    rules = [rule for rule in shipped("rbac")["rules"] if rule["resources"] == ["leases"] and "get" in rule["verbs"]]
    readable = {name for rule in rules for name in rule["resourceNames"]}
    assert {lease.partition("/")[2] for leases in USUAL_LEASES.values() for lease in leases} <= readable


def test_the_committed_schema_is_current(pytestconfig):
    assert (pytestconfig.rootpath / "deploy/config.schema.json").read_text() == schema_text(), "run `make schema`"


def test_the_example_is_sound_and_the_reference_names_every_key_and_waiver(pytestconfig):
    assert ConfigSource(pytestconfig.rootpath / "examples/config/moorage.yaml").config.starvation_ms == 120_000
    page = (pytestconfig.rootpath / "docs/configuration.md").read_text()
    keys = schema()["properties"]
    nested = [f"{key}.{inner}" for key in ("strategies", "timeouts") for inner in keys[key]["properties"]]
    assert [name for name in (*keys, *nested, *Waiver) if f"| `{name}" not in page] == ["$schema"]
