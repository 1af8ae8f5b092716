"""Worked examples on one node of two zones: CPUs 0-7 and 8-15, siblings adjacent, 16Gi each.

They run against the planner alone and against the real API server and bus.
"""

from typing import NamedTuple

from moorage.kube.wire import koordinator as keys
from tests.support.manifests import SNN, holding, ls, lsr, pairs, pod

WHOLE_CORES = {"requiredCPUBindPolicy": "FullPCPUs"}
LEAST = {keys.NODE_STRATEGY: "LeastAllocated"}
FULL_CORES_ONLY = {keys.NODE_BIND_POLICY: "FullPCPUsOnly"}


class Example(NamedTuple):
    before: list
    pod: dict
    cpus: str | None = None
    zones: dict | None = None
    refused: str | None = None
    """A part of the message."""
    labels: dict | None = None
    reserved: str = ""

    def check(self, answer):
        if self.refused:
            assert answer.refused
            assert self.refused in answer.message
        else:
            assert (answer.node, answer.cpus) == ("n", self.cpus), answer.message
            assert self.zones is None or answer.zones == self.zones


def charge(cpu, memory):
    return {"cpu": str(cpu), "memory": memory}


ONE_ZONE = [lsr("a", 4, SNN)]
SPANNING = [lsr("a", 10, "Restricted")]
SHARED_IN_EACH = [ls("a", 5, SNN), ls("b", 5, SNN)]
GUARANTEED = pod("a", 1, "2Gi", SNN, guaranteed=True)

EXAMPLES = {
    "one zone": Example([], lsr("p", 4, SNN), "0-3", {0: charge(4, "2Gi")}),
    "packs by default": Example(ONE_ZONE, lsr("p", 4, SNN), "4-7"),
    "spreads by node label": Example(ONE_ZONE, lsr("p", 4, SNN), "8-11", labels=LEAST),
    "too large for a zone": Example(
        [], lsr("p", 10, SNN), refused="zone 0 has 8 free CPUs, zone 1 has 8; the pod needs 10 in one zone"
    ),
    "spans evenly": Example([], lsr("p", 10, "Restricted"), "0-4,8-12", {0: charge(5, "1Gi"), 1: charge(5, "1Gi")}),
    "spans in whole cores": Example([], lsr("p", 10, "Restricted", resource_spec=WHOLE_CORES), "0-3,8-13"),
    "keeps off a one-zone pod": Example(ONE_ZONE, lsr("p", 10, "Restricted"), refused="zone 0 holds a one-zone pod"),
    "joins a one-zone pod if it may": Example(ONE_ZONE, lsr("p", 10, "Restricted", exclusive="Preferred"), "4-13"),
    "best effort is not refused": Example(ONE_ZONE, lsr("p", 10, "BestEffort"), "4-13"),
    "node policy has no exclusivity": Example(
        [holding("a", "0-3", 4)], lsr("p", 10), "4-13", labels={keys.NODE_POLICY: "Restricted"}
    ),
    "keeps off a spanning pod": Example(SPANNING, lsr("p", 2, SNN), refused="holds a pod that spans zones"),
    "joins a spanning pod if it may": Example(SPANNING, lsr("p", 2, SNN, exclusive="Preferred"), "6-7"),
    "guaranteed with a policy is pinned": Example([], GUARANTEED, "0", {0: charge(1, "2Gi")}),
    "shared with a policy is only charged": Example([], ls("p", 1, SNN), None, {0: charge(1, "2Gi")}),
    "a guaranteed pod occupies its zone": Example([GUARANTEED], lsr("p", 10, "Restricted"), refused="exclusivity"),
    "a charge occupies its zone": Example(SHARED_IN_EACH, lsr("p", 4, "Restricted"), refused="exclusivity"),
    "narrowest that fits now": Example(SHARED_IN_EACH, lsr("p", 4, "Restricted", exclusive="Preferred"), "0-1,8-9"),
    "policy mismatch": Example(
        [], lsr("p", 2, "Restricted"), refused="the node runs SingleNUMANode", labels={keys.NODE_POLICY: SNN}
    ),
    "whole cores only: odd count": Example([], lsr("p", 3), refused="add up to exactly 3", labels=FULL_CORES_ONLY),
    "whole cores only: fraction": Example([], ls("p", "500m"), refused="asks for 500m", labels=FULL_CORES_ONLY),
    "whole cores only: pins everyone": Example([], ls("p", 2), "0-1", labels=FULL_CORES_ONLY),
    "spread preferred": Example(
        [], lsr("p", 5, SNN, resource_spec={"preferredCPUBindPolicy": "SpreadByPCPUs"}), "0-2,4,6"
    ),
    "spread required": Example(
        [],
        lsr("p", 5, SNN, resource_spec={"requiredCPUBindPolicy": "SpreadByPCPUs"}),
        refused="4 free CPUs on separate cores",
    ),
    "no policy: packs and is charged": Example([holding("a", "0-3", 4)], lsr("p", 4), "4-7", {0: charge(4, "2Gi")}),
    "no policy: spreads by node label": Example([holding("a", "0-3", 4)], lsr("p", 4), "8-11", labels=LEAST),
    "reserved CPUs": Example([], lsr("p", 8, SNN), "8-15", reserved="0-1"),
    "memory too large for a zone": Example(
        [], ls("p", 1, SNN, "20Gi"), refused="zone 0 has 16Gi free memory, zone 1 has 16Gi; the pod needs 20Gi"
    ),
    "memory spans": Example(
        [], ls("p", 1, "Restricted", "20Gi"), None, {0: charge("500m", "10Gi"), 1: charge("500m", "10Gi")}
    ),
}

GPU = "example.com/gpu"
MANY_ZONES = {
    "34 zones, 2 with CPUs": {
        zone: (pairs(72 * zone, 72), {"memory": "480Gi", "hugepages-1Gi": "16Gi", GPU: 2})
        if zone < 2
        else ([], {"memory": "24Gi"})
        for zone in range(34)
    },
    "8 zones": {zone: (pairs(18 * zone, 18), {"memory": "128Gi", "hugepages-1Gi": "4Gi", GPU: 1}) for zone in range(8)},
}
