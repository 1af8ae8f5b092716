"""Seeded placement problems as manifests: a few nodes, what is on them already, and one pod to place.

Many share a cluster. None can sway another, since each has topology keys, classes and claims of its own.
"""

import random
from dataclasses import dataclass, field

from tests.support.manifests import container, node, pod
from tests.support.storage import HOSTNAME, among

NAMESPACES = {"default": {}, "red": {"team": "red", "paid": "yes"}, "blue": {"team": "blue"}}
BAIT = "example.com/bait"
"""Every pod to place prefers the nodes with this label."""
ZONE = "topology.kubernetes.io/zone"
WIDGETS = "example.com/widgets"

_APPS = ("web", "db")
_TAINTS = [
    {"key": "example.com/hot", "value": "very", "effect": "NoSchedule"},
    {"key": "example.com/hot", "value": "mildly", "effect": "NoExecute"},
    {"key": "example.com/worn", "effect": "NoSchedule"},
    {"key": "example.com/slow", "effect": "PreferNoSchedule"},
]
_TOLERATIONS = [
    {"operator": "Exists", "effect": "NoSchedule"},
    {"operator": "Exists", "key": "example.com/hot"},
    {"operator": "Equal", "key": "example.com/hot", "value": "very"},
    {"operator": "Equal", "key": "example.com/worn", "effect": "NoExecute"},
]


@dataclass
class Problem:
    name: str
    dice: random.Random
    nodes: list = field(default_factory=list)
    storage: list = field(default_factory=list)
    """Classes, volumes and all else that claims need."""
    claims: list = field(default_factory=list)
    residents: list = field(default_factory=list)
    """Pods that have their node."""
    fates: dict = field(default_factory=dict)
    """By name, what becomes of an object once it is made: `terminating`, or a phase."""
    pod: dict = field(default_factory=dict)
    generated: list = field(default_factory=list)
    """The names of the claims that Kubernetes makes for the pod."""
    families: set = field(default_factory=set)

    @property
    def spec(self):
        return self.pod["spec"]

    @property
    def node_names(self):
        return [each["metadata"]["name"] for each in self.nodes]

    def key(self, level):
        return f"{self.name}.example.com/{level}"

    def maybe(self, chance):
        return self.dice.random() < chance

    def one_of(self, *options):
        return self.dice.choice(options)

    def some_of(self, options, most):
        return self.dice.sample(options, self.dice.randint(1, min(most, len(options))))

    def sometimes(self, chance, **fields):
        """Each of the fields, with that chance."""
        return {name: value for name, value in fields.items() if self.maybe(chance)}

    def any_node(self):
        return self.dice.choice(self.node_names)

    def add_resident(self, on=None, **options):
        name = f"{self.name}-r{len(self.residents)}"
        self.residents.append(pod(name, nodeName=on or self.any_node(), schedulerName="another", **options))
        if self.maybe(0.2):
            self.fates[name] = self.one_of("terminating", "terminating", "Succeeded")
        return name


def bare_problem(seed):
    problem = Problem(f"p{seed}", random.Random(seed))
    for index in range(problem.one_of(1, 2, 2, 3, 3, 4)):
        name, zone = f"{problem.name}-n{index}", problem.one_of("a", "a", "b", "b", "c")
        labels = {"problem": problem.name, "generation": str(problem.one_of(1, 2, 10))}
        labels |= problem.sometimes(0.9, **{problem.key("zone"): zone, problem.key("host"): name, ZONE: zone})
        labels |= problem.sometimes(0.7, disk=problem.one_of("ssd", "hdd"))
        problem.nodes.append(node(name, labels, allocatable={"cpu": "4", "memory": "4Gi"}))
    lure = {"weight": 100, "preference": {"matchExpressions": [{"key": BAIT, "operator": "Exists"}]}}
    problem.pod = pod(
        problem.name,
        labels=_labels(problem),
        nodeSelector={"problem": problem.name},
        affinity={"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [lure]}},
        volumes=[],
        tolerations=[],
    )
    return problem


# Rules about one node


def resources(p):
    for each in p.nodes:
        room = each["status"]["allocatable"]
        room |= p.sometimes(0.7, **{WIDGETS: "2"}) | p.sometimes(0.15, pods="1")
        for _ in range(p.one_of(0, 1, 1, 2)):
            cpu, memory = p.one_of("500m", 1, 2), p.one_of("512Mi", "1Gi", "2Gi")
            p.add_resident(each["metadata"]["name"], cpu=cpu, memory=memory)

    def sized(name, **fields):
        widgets = p.sometimes(0.15, **{WIDGETS: p.one_of(1, 2)})
        return container(name, p.one_of(None, 1, "1500m", 3), p.one_of(None, "1Gi", "2Gi", "3Gi"), widgets, **fields)

    p.spec["containers"][0]["resources"] = sized("main")["resources"]
    starters = [sized(f"init{i}", **p.sometimes(0.5, restartPolicy="Always")) for i in range(p.one_of(0, 0, 1, 2))]
    p.spec["initContainers"] = starters


def node_affinity(p):
    requirements = [
        among("disk", "ssd"),
        among("disk", "ssd", operator="NotIn"),
        among("disk", operator="Exists"),
        among("disk", operator="DoesNotExist"),
        among("generation", "2", operator="Gt"),
        among("generation", "2", operator="Lt"),
        among(p.key("zone"), "a", "c"),
    ]

    def term():
        if p.maybe(0.2):
            return {"matchFields": [among("metadata.name", p.any_node(), operator=p.one_of("In", "NotIn"))]}
        return {"matchExpressions": p.some_of(requirements, 2)}

    if p.maybe(0.3):
        p.spec["nodeSelector"]["disk"] = "ssd"
    else:
        terms = {"nodeSelectorTerms": [term() for _ in range(p.one_of(1, 2))]}
        p.spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] = terms


def taints(p):
    for each in p.some_of(p.nodes, 4):
        each["spec"]["taints"] = p.some_of(_TAINTS, 2)
    p.spec["tolerations"] += p.dice.sample(_TOLERATIONS, p.one_of(0, 0, 1, 2))


def cordon(p):
    for each in p.some_of(p.nodes, 3):
        each["spec"]["unschedulable"] = True
    if p.maybe(0.25):
        p.spec["tolerations"].append({"key": "node.kubernetes.io/unschedulable", "operator": "Exists"})


def host_ports(p):
    def port():
        address = p.sometimes(0.4, hostIP=p.one_of("127.0.0.1", "127.0.0.2", "0.0.0.0"))
        return {"containerPort": 80, "hostPort": p.one_of(80, 80, 80, 81)} | address | p.sometimes(0.15, protocol="UDP")

    for name in p.node_names:
        holder = container("holder", ports=[port()])
        if p.maybe(0.25):
            p.add_resident(name, initContainers=[holder | p.sometimes(0.6, restartPolicy="Always")])
        else:
            p.add_resident(name, containers=[holder])
    p.spec["containers"][0]["ports"] = [port()]


# Rules between pods


def affinity(p):
    _populate(p, p.one_of(0, 1, 2, 3, 4))
    p.spec["affinity"]["podAffinity"] = _required(p, p.key("zone"), p.key("host"))


def anti_affinity(p):
    _populate(p, p.one_of(2, 3, 5))
    p.spec["affinity"]["podAntiAffinity"] = _required(p, p.key("zone"), p.key("zone"), p.key("host"), HOSTNAME)


def repulsion(p):
    for _ in range(p.one_of(2, 3, 5)):
        kind = p.one_of("podAntiAffinity", "podAntiAffinity", "podAntiAffinity", "podAffinity")
        terms = _required(p, p.key("zone"), p.key("zone"), p.key("host"), HOSTNAME)
        p.add_resident(labels=_labels(p), namespace=_namespace(p), affinity={kind: terms})


def spread(p):
    """Policies only matter beside nodes that the pod may not use, so it often closes a thinly used one."""
    closed, own = p.some_of(p.nodes, 1) if len(p.nodes) > 1 else [], {"app": p.pod["metadata"]["labels"]["app"]}
    for each in p.nodes:
        for _ in range(p.one_of(0, 0, 1) if each in closed else p.one_of(0, 1, 1, 2, 2)):
            labels = _labels(p) | p.sometimes(0.8, **own)
            p.add_resident(each["metadata"]["name"], labels=labels, namespace=_namespace(p))
    for each in closed:
        if p.maybe(0.4):
            each["spec"]["taints"] = [{"key": "example.com/closed", "effect": p.one_of("NoSchedule", "NoExecute")}]
        elif p.maybe(0.7):
            each["metadata"]["labels"]["problem"] = "none"
    constraints = p.spec["topologySpreadConstraints"] = []
    for level in p.some_of(["zone", "host"], 2):
        constraint = {"topologyKey": p.key(level), "maxSkew": p.one_of(1, 1, 1, 2)}
        constraint |= {"labelSelector": {"matchLabels": own}} if p.maybe(0.7) else _selecting(p)
        constraint |= p.sometimes(0.3, matchLabelKeys=["revision"]) if "labelSelector" in constraint else {}
        policies = {name: p.one_of("Honor", "Ignore") for name in ("nodeAffinityPolicy", "nodeTaintsPolicy")}
        constraint |= p.sometimes(0.6, **policies)
        if p.maybe(0.9):
            constraint |= {"whenUnsatisfiable": "DoNotSchedule"} | p.sometimes(0.4, minDomains=p.one_of(2, 3, 4))
        constraints.append({"whenUnsatisfiable": "ScheduleAnyway"} | constraint)


def _labels(p):
    return {"app": p.one_of(*_APPS)} | p.sometimes(0.75, revision=p.one_of("1", "2"), tier=p.one_of("front", "back"))


def _namespace(p):
    return p.one_of("default", "default", "default", *NAMESPACES)


def _populate(p, count):
    for _ in range(count):
        p.add_resident(labels=_labels(p), namespace=_namespace(p))


def _selecting(p):
    if p.maybe(0.07):
        return {}
    selector = p.one_of(
        *({"matchLabels": {"app": app}} for app in _APPS * 2),
        {},
        {"matchExpressions": [among("app", *_APPS)]},
        {"matchExpressions": [among("tier", "front", operator="NotIn")]},
        {"matchExpressions": [among("tier", operator="DoesNotExist")]},
        {"matchLabels": {"app": "db"}, "matchExpressions": [among("tier", operator="Exists")]},
    )
    return {"labelSelector": selector}


def _required(p, *keys):
    def term():
        spaces = p.one_of(
            {},
            {"matchLabels": {"team": "red"}},
            {"matchExpressions": [among("team", operator="Exists")]},
            {"matchExpressions": [among("paid", operator="DoesNotExist")]},
            {"matchLabels": {"kubernetes.io/metadata.name": "default"}},
        )
        found = {"topologyKey": p.one_of(*keys)} | _selecting(p)
        found |= p.sometimes(0.25, namespaces=p.some_of(list(NAMESPACES), 2), namespaceSelector=spaces)
        if "labelSelector" in found and p.maybe(0.3):
            found[p.one_of("matchLabelKeys", "mismatchLabelKeys")] = ["revision"]
        return found

    return {"requiredDuringSchedulingIgnoredDuringExecution": [term() for _ in range(p.one_of(1, 1, 2))]}


NODE_RULES = (resources, node_affinity, taints, cordon, host_ports)
BETWEEN_PODS = (affinity, anti_affinity, repulsion, spread)
