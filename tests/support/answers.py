"""Reads a pod's manifest as a user would. It shares no code with the product, so that it can check it."""

import json
from typing import NamedTuple

STATUS = "scheduling.koordinator.sh/resource-status"


class Answer(NamedTuple):
    manifest: dict

    @property
    def node(self):
        return self.manifest["spec"].get("nodeName")

    @property
    def name(self):
        return self.manifest["metadata"]["name"]

    @property
    def claims(self):
        status = self.manifest.get("status", {})
        entries = self.manifest["spec"].get("resourceClaims", []) + status.get("resourceClaimStatuses", [])
        entries.append(status.get("extendedResourceClaimStatus") or {})
        return [entry["resourceClaimName"] for entry in entries if "resourceClaimName" in entry]

    @property
    def annotations(self):
        return self.manifest["metadata"].get("annotations", {})

    @property
    def status(self):
        return json.loads(self.annotations.get(STATUS, "{}")) if self.node else {}

    @property
    def cpus(self):
        return self.status.get("cpuset")

    @property
    def cpu_ids(self):
        bounds = [part.split("-") for part in self.cpus.split(",")] if self.cpus else []
        return {cpu for ends in bounds for cpu in range(int(ends[0]), int(ends[-1]) + 1)}

    @property
    def zones(self):
        return {zone["node"]: zone["resources"] for zone in self.status.get("numaNodeResources", [])}

    @property
    def condition(self):
        conditions = self.manifest.get("status", {}).get("conditions", [])
        return next((c for c in conditions if c["type"] == "PodScheduled" and c["status"] == "False"), {})

    @property
    def reason(self):
        return self.condition.get("reason")

    @property
    def message(self):
        return self.condition.get("message", "")

    @property
    def nominated(self):
        return self.manifest.get("status", {}).get("nominatedNodeName") or None

    @property
    def terminating(self):
        return "deletionTimestamp" in self.manifest["metadata"]

    @property
    def refused(self):
        return self.node is None and self.reason == "Unschedulable"


def assert_no_cpu_shared(answers):
    holders = {}
    for answer in answers:
        name = answer.manifest["metadata"]["name"]
        if answer.manifest.get("status", {}).get("phase") not in ("Succeeded", "Failed"):
            for cpu in answer.cpu_ids:
                other = holders.setdefault((answer.node, cpu), name)
                assert other == name, f"{other} and {name} both hold CPU {cpu} of {answer.node}"
