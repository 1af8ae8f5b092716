"""Runs `moorage plan` in this process, on a cluster and manifests that are written to files first."""

import json
from typing import NamedTuple

import yaml
from typer.testing import CliRunner

from moorage.cli.main import app
from moorage.lab.hardware import TWO_ZONES


class Outcome(NamedTuple):
    status: int
    output: str

    @property
    def forecast(self):
        return json.loads(self.output)

    @property
    def pods(self):
        return {each["pod"].removeprefix("default/"): each for each in self.forecast["pods"]}

    @property
    def nodes(self):
        return {name: each.get("placement", {}).get("node") for name, each in self.pods.items()}


def moorage(*arguments, stdin=None):
    result = CliRunner().invoke(app, list(map(str, arguments)), input=stdin, catch_exceptions=False)
    return Outcome(result.exit_code, result.output)


def machine(name="n", hardware=TWO_ZONES):
    return [hardware.node(name), hardware.topology(name), *hardware.slices(name)]


def saved(path, manifests):
    path.write_text(yaml.safe_dump_all(json.loads(json.dumps(manifests))))
    return path


def plan(folder, cluster, manifests, *flags):
    files = "--cluster", saved(folder / "cluster.yaml", cluster), "-f", saved(folder / "new.yaml", manifests)
    return moorage("plan", *files, *flags)


def workload(kind, of, api="apps/v1", **spec):
    """Named after the pod that is its template."""
    name = of["metadata"]["name"]
    labels = of["metadata"]["labels"] | {"app": name}
    template = {"metadata": {"labels": labels, "annotations": of["metadata"]["annotations"]}, "spec": of["spec"]}
    selector = {"selector": {"matchLabels": {"app": name}}} if api == "apps/v1" else {}
    return {
        "apiVersion": api,
        "kind": kind,
        "metadata": {"name": name},
        "spec": {"template": template, **selector, **spec},
    }


def priority_class(name, value, **fields):
    metadata = {"name": name}
    return {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": metadata,
        "value": value,
        **fields,
    }
