"""Writes the files that follow from the chart: `make manifests`. A test fails while one of them is out of date."""

import json
import re
import subprocess
from pathlib import Path
from typing import Any

import yaml

from moorage.lab import programs
from moorage.planner.configuration.schema import schema

HERE = Path(__file__).parent
CHART = HERE / "chart"

_WRITTEN = "# Written by `make manifests`, from deploy/k8s/chart.\n"
_NAMESPACE = """\
apiVersion: v1
kind: Namespace
metadata:
  name: moorage
  labels:
    pod-security.kubernetes.io/enforce: privileged  # for the enforcer
"""
_LOOKAHEAD = re.compile(r"\(\?[=!][^()]*\)")


def rendered(*flags: str) -> str:
    release = ["moorage", CHART, "--namespace=moorage", f"--kube-version={programs.KUBERNETES_VERSION}"]
    done = subprocess.run([programs.helm(), "template", *release, *flags], capture_output=True, text=True, check=False)
    if done.returncode:
        raise ValueError(done.stderr)
    return done.stdout


def objects(text: str) -> dict[tuple[str, str], Any]:
    """By kind and name."""
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(text) if each}


def derived() -> dict[Path, str]:
    text = rendered("--set=enforcer.cleanUp=false")
    accounts = objects(text)["ConfigMap", "moorage-nats"]["data"]["accounts.conf"]
    return {
        HERE / "moorage.yaml": _WRITTEN + _NAMESPACE + text,
        HERE / "nats-accounts.conf": _WRITTEN + accounts,
        HERE / "rbac.yaml": _one_role(objects(text)),
    }


def values_schema() -> str:
    """Only the part for `config` is derived, without the lookaheads that Helm's regular expressions lack."""
    whole = json.loads((CHART / "values.schema.json").read_text())
    config = {key: value for key, value in schema().items() if key != "$schema"}
    whole["properties"]["config"] = json.loads(_LOOKAHEAD.sub("", json.dumps(config)))
    return json.dumps(whole, indent=2) + "\n"


def _one_role(chart: dict[tuple[str, str], Any]) -> str:
    lines = [
        f"{_WRITTEN}# All that `moorage run` needs. Bind it to the user or service account of its kubeconfig.",
        "# Add moorage-planner-NAME for each node pool, and the Leases that schedulerLeases names.",
        "apiVersion: rbac.authorization.k8s.io/v1\nkind: ClusterRole\nmetadata:\n  name: moorage\nrules:",
    ]
    seen = []
    for (kind, name), role in chart.items():
        if kind in ("ClusterRole", "Role") and "annotations" not in role["metadata"]:  # those that have any are hooks
            rules = [rule for rule in role["rules"] if rule not in seen]
            seen += rules
            lines.append(f"  # {name.removeprefix('moorage-')}")
            lines += [f"  {line}" for line in yaml.safe_dump(rules, default_flow_style=None, width=200).splitlines()]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    (CHART / "values.schema.json").write_text(values_schema())
    for path, content in derived().items():
        path.write_text(content)
