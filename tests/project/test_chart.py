"""What the chart renders, and what it refuses to."""

import json
import re
import subprocess

import pytest
import yaml

from deploy.k8s.render import CHART, derived, objects, rendered, values_schema
from moorage.kube._facts.sources import all_sources
from moorage.lab import programs

ROLES = ("watcher", "planner", "allocator", "binder", "registrar", "auditor", "enforcer")
OWN_LOGINS = {role: {"existingSecret": f"my-{role}", "user": f"m-{role}"} for role in ROLES}


def chart(**values):
    return objects(rendered(*(f"--set-json={key}={json.dumps(value)}" for key, value in values.items())))


def pods(of):
    return {
        name: each["spec"]["template"]["spec"] for (_, name), each in of.items() if "template" in each.get("spec", {})
    }


def env(pod):
    return {each["name"]: each.get("value") for each in pod["containers"][0]["env"]}


def test_the_committed_files_are_current_so_the_chart_renders_the_same_twice():
    files = derived() | {CHART / "values.schema.json": values_schema()}
    assert [path.name for path, text in files.items() if path.read_text() != text] == [], "run `make manifests`"
    assert not re.search(r"\b(lookup|rand\w+|gen[A-Z]\w+|now|uuidv4) ", templates()), "these differ between renders"


def templates():
    actions = (re.findall(r"{{-? (?!/\*).*?}}", path.read_text()) for path in (CHART / "templates").iterdir())
    return " ".join(action for each in actions for action in each)


def test_the_chart_has_the_version_of_the_package(pytestconfig):
    version = re.search(r'^version = "(.*)"', (pytestconfig.rootpath / "pyproject.toml").read_text(), re.MULTILINE)[1]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"binder": {"replica": 3}}, "'/binder': additional properties 'replica'"),
        ({"enforcer": {"seLinuxOptions": {"typ": "spc_t"}}}, "'/enforcer/seLinuxOptions': additional properties 'typ'"),
        ({"nats": {"replicas": 2}}, "'/nats/replicas'"),
        ({"admission": {"mode": "deny"}}, "'/admission/mode'"),
        ({"config": {"plugins": {"taint": {}}}}, "'/config/plugins': additional properties 'taint'"),
        ({"nats": {"url": "tls://me:hunter2@host:4222"}}, "'/nats/url'"),
        ({"nats": {"url": "tls://host:4222"}}, "nats.logins.allocator.existingSecret must name a Secret"),
        ({"nats": {"logins": {"enforcer": {"user": "planner"}}}}, "enforcer and planner have the same user"),
        ({"nats": {"replicas": 1, "logReplicas": 3}}, "cannot be more than nats.replicas"),
        ({"config": {"pools": {"names": ["default"]}}}, "config.pools.names cannot have default"),
        ({"config": {"schedulerNames": ["default-scheduler"]}}, "Moorage's own pods would wait for Moorage"),
        ({"ownScheduler": "moorage"}, "Moorage's own pods would wait for Moorage"),
        ({"env": {"MOORAGE_SCHEDULER_NAME": "default-scheduler"}}, "env cannot set MOORAGE_SCHEDULER_NAME"),
    ],
)
def test_a_value_that_cannot_work_is_named(values, named):
    with pytest.raises(ValueError, match=re.escape(named)):
        chart(**values)


def test_every_pod_goes_to_the_other_scheduler_when_moorage_is_the_default_one():
    leases = {"default-scheduler": ["platform/old-scheduler"]}
    made = chart(config={"schedulerNames": ["default-scheduler"], "schedulerLeases": leases}, ownScheduler="stock")
    assert {pod["schedulerName"] for pod in pods(made).values()} == {"stock"}
    assert "old-scheduler" in made["ClusterRole", "moorage-planner"]["rules"][0]["resourceNames"]


def test_with_the_users_own_nats_and_secrets_none_is_run_or_made():
    nats = {"url": "tls://a:4222,tls://b:4222", "publicCA": True, "logReplicas": 3, "logins": OWN_LOGINS}
    made = chart(nats=nats, auditor={"existingSecret": "my-token"}, setup={"crds": False})
    assert [name for kind, name in made if kind in ("StatefulSet", "Secret") or "setup" in name] == []
    for role in ROLES:
        pod = pods(made)[f"moorage-{role}"]
        assert [each["secret"]["secretName"] for each in pod["volumes"] if "secret" in each] == [f"my-{role}"]
        assert [env(pod).get(f"MOORAGE_NATS{end}") for end in ("", "_USER", "_CA")] == [nats["url"], f"m-{role}", None]
    assert env(pods(made)["moorage-watcher"])["MOORAGE_LOG_REPLICAS"] == "3"


def test_the_job_leaves_existing_secrets_alone():
    made = chart(nats={"existingTlsSecret": "issued", "logins": OWN_LOGINS | {"binder": {}}})
    job = {each["name"]: each["args"] for each in pods(made)["moorage-setup"]["containers"]}
    assert job["credentials"][2:] == [
        "--login-secret=moorage-nats-binder",
        "--tls-secret=issued",
        "--token-secret=moorage-dashboard",
    ]
    assert [rule["resourceNames"] for rule in made["Role", "moorage-setup"]["rules"] if "patch" in rule["verbs"]] == [
        ["moorage-nats-binder"]
    ]


def test_only_the_enforcer_takes_selinux_options_and_only_when_asked():
    def labelled(made):
        contexts = {name: pod["containers"][0]["securityContext"] for name, pod in pods(made).items()}
        return {name: each["seLinuxOptions"] for name, each in contexts.items() if "seLinuxOptions" in each}

    assert labelled(chart()) == {}
    assert labelled(chart(enforcer={"seLinuxOptions": {"type": "spc_t"}})) == {"moorage-enforcer": {"type": "spc_t"}}


def test_the_quotas_can_be_left_out():
    def quotas(made):
        return sorted(name for kind, name in made if kind == "ResourceQuota")

    assert quotas(chart()) == ["moorage-critical-pods", "moorage-setup"]
    assert quotas(chart(resourceQuota=False)) == []


def test_only_helm_gets_the_job_that_cleans_up():
    def hooks(made):
        return [each["metadata"]["annotations"]["helm.sh/hook"] for (_, name), each in made.items() if "clean" in name]

    assert hooks(chart()) == ["pre-delete"] * 4
    assert hooks(chart(enforcer={"enabled": False})) == []
    assert hooks(objects((CHART.parent / "moorage.yaml").read_text())) == []


def test_the_alerts_fire_when_they_should_and_the_operator_gets_the_same(pytestconfig):
    tests = pytestconfig.rootpath / "tests/project/alerts.yaml"
    done = subprocess.run([programs.promtool(), "test", "rules", tests], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    rules = yaml.safe_load((CHART / "files/alerts.yaml").read_text())
    assert [each["alert"] for each in rules["groups"][0]["rules"] if each["alert"] not in tests.read_text()] == []
    made = chart(monitoring={"podMonitor": True, "prometheusRule": True, "labels": {"release": "prometheus"}})
    assert made["PrometheusRule", "moorage-alerts"]["spec"] == rules
    assert made["PodMonitor", "moorage-metrics"]["metadata"]["labels"]["release"] == "prometheus"


def test_the_watcher_may_list_and_watch_all_that_it_watches():
    rules = chart()["ClusterRole", "moorage-watcher"]["rules"]
    allowed = {(group, resource) for rule in rules for group in rule["apiGroups"] for resource in rule["resources"]}
    assert {(each.group, each.resource) for each in all_sources("", "")} == allowed


def test_shadow_mode_is_one_pod_that_may_only_read():
    made = chart(shadow={"enabled": True}, config={"schedulerNames": ["default-scheduler", "volcano"]})
    assert {kind for kind, _ in made} == {
        "ServiceAccount",
        "ClusterRole",
        "ClusterRoleBinding",
        "ConfigMap",
        "Deployment",
    }
    assert {name for _, name in made} == {"moorage-shadow"}
    assert {verb for rule in made["ClusterRole", "moorage-shadow"]["rules"] for verb in rule["verbs"]} == {
        "list",
        "watch",
    }
    assert pods(made)["moorage-shadow"]["priorityClassName"] == ""
