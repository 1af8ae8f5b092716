"""Seeded allocation problems as manifests: one pod, and a node, a driver and classes of its own.

They keep clear of the places where kube-scheduler 1.34.3 is no oracle. Comments name these by letter:

A. It checks a device's capacity against the slice's n-th device, where n counts the request's devices so far. That
   refuses good devices, and crashes if the slice is shorter.
B. `All` loses its place in any alternative but the first.
C. `All` that breaks a constraint ends the search, so the outcome depends on the random order of earlier choices.
D. `All` passes over a shared device that is full, and overfills one that the same pod is filling.
E. `distinctAttribute` compares pointers, and remembers one value for each request.
F. Counters are not given back when a taint or a constraint then refuses the device.
G. A shared device's counters are charged for each new share, never given back, and not charged for stored shares.
H. `ExactCount` takes devices from an incomplete pool, and generations are compared only among the slices that reach the
   node. Moorage follows 1.36 in both.
I. It cannot reserve a claim whose allocation has no timestamp: it adds one, and the API server refuses the change.
"""

import random
from dataclasses import dataclass, field

from tests.support import dra_selectors

FEATURES = {
    "all": 0.4,
    "alternatives": 0.4,
    "match": 0.4,
    "distinct": 0.25,
    "admin": 0.25,
    "counters": 0.25,
    "taints": 0.3,
    "sharing": 0.4,
    "network": 0.35,
    "stale": 0.25,
    "busy": 0.4,
    "config": 0.4,
    "incomplete": 0.1,
}
"""With the chance that a problem may use each."""

_MOST_PER_REQUEST = 3
_POLICIES = [
    None,
    {"default": "2", "validValues": ["2", "4", "7"]},
    {"default": "3", "validRange": {"min": "1", "step": "2"}},
    {"default": "2", "validRange": {"min": "2", "max": "6", "step": "2"}},
    {"default": "4", "validRange": {"min": "3", "max": "6"}},
]
_TAINTS = [
    {"key": "example.com/hot", "value": "very", "effect": "NoSchedule"},
    {"key": "example.com/hot", "value": "mildly", "effect": "NoExecute"},
    {"key": "example.com/worn", "effect": "NoSchedule"},
]
_TOLERATIONS = [
    {"operator": "Exists"},
    {"operator": "Exists", "effect": "NoSchedule"},
    {"operator": "Exists", "key": "example.com/hot"},
    {"operator": "Equal", "key": "example.com/hot", "value": "very"},
    {"operator": "Equal", "key": "example.com/worn", "effect": "NoSchedule"},
    {"operator": "Exists", "key": "example.com/hot", "effect": "NoExecute", "tolerationSeconds": 60},
]


@dataclass
class Problem:
    name: str
    classes: list = field(default_factory=list)
    slices: list = field(default_factory=list)
    claims: list = field(default_factory=list)
    """The pod's, to be allocated."""
    stored: list = field(default_factory=list)
    """Claims that have their allocation already."""
    joined: list = field(default_factory=list)
    """The names of the stored claims that the pod uses too."""
    predicates: dict = field(default_factory=dict)
    """For each selector, the same in Python, as a function of a device's manifest."""
    features: set = field(default_factory=set)
    """Those that it does use."""

    @property
    def driver(self):
        return f"{self.name}.example.com"

    @property
    def labels(self):
        return {"kubernetes.io/hostname": self.name, "rack": self.name, "fabric": "fast"}

    def node(self):
        room = {"cpu": "4", "memory": "4Gi", "pods": "10"}
        status = {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
        return {"metadata": {"name": self.name, "labels": self.labels}, "status": status}

    def pod(self, scheduler):
        names = [claim["metadata"]["name"] for claim in self.claims] + self.joined
        spec = {
            "schedulerName": scheduler,
            "nodeSelector": {"rack": self.name},
            "resourceClaims": [{"name": name, "resourceClaimName": name} for name in names],
            "containers": [{"name": "main", "image": "none", "resources": {"claims": [{"name": n} for n in names]}}],
        }
        return {"metadata": {"name": self.name}, "spec": spec}

    def selector(self, expression, predicate):
        self.predicates[expression] = predicate
        return {"cel": {"expression": expression}}

    def add_slice(self, pool, devices, *, generation=2, count=1, **spec):
        pool = {"name": pool, "generation": generation, "resourceSliceCount": count}
        spec |= {"driver": self.driver, "pool": pool, "devices": devices}
        self.slices.append({"metadata": {"name": f"{self.name}-{len(self.slices)}"}, "spec": spec})

    def add_claim(self, devices):
        self.claims.append({"metadata": {"name": f"{self.name}-{len(self.claims)}"}, "spec": {"devices": devices}})


def selector_problem(name, expression):
    """It fits if the expression is true of the one device."""
    problem = Problem(name)
    device = {"name": "only", "attributes": dra_selectors.ATTRIBUTES, "capacity": dra_selectors.CAPACITY}
    problem.add_slice("local", [device], nodeName=name)
    own = problem.selector(f"device.driver == '{problem.driver}'", lambda _: True)
    problem.classes.append({"metadata": {"name": name}, "spec": {"selectors": [own]}})
    selector = problem.selector(
        expression.replace("DRIVER", problem.driver), lambda _: expression in dra_selectors.TRUE
    )
    problem.add_claim({"requests": [{"name": "one", "exactly": {"deviceClassName": name, "selectors": [selector]}}]})
    return problem


def random_problem(name, seed):
    """Problems of one seed differ only in their names."""
    return _Generator(name, seed).problem


def _value(device, attribute):
    return next(iter(device["attributes"].get(attribute, {"": None}).values()))


class _Generator:
    def __init__(self, name, seed):
        self.problem, self.random = Problem(name), random.Random(seed)
        self.allowed = {feature for feature, chance in FEATURES.items() if self.random.random() < chance}
        if "counters" in self.allowed:
            self.allowed -= {"match", "distinct"}  # F
        self.devices = [self.device(index) for index in range(self.random.randint(4, 8))]
        self.add_classes()
        for _ in range(self.random.choice([1, 1, 1, 2] if "all" in self.allowed else [1, 2, 2, 3])):
            self.add_claim()
        self.add_pools()

    def uses(self, feature, chance=1.0):
        if used := feature in self.allowed and self.random.random() < chance:
            self.problem.features.add(feature)
        return used

    def maybe(self, chance):
        return self.random.random() < chance

    def device(self, index):
        pick = self.random.choice
        kind = ["gpu", "nic"][index] if index < 2 else pick(["gpu", "gpu", "nic"])
        attributes = {
            "kind": {"string": kind},
            "index": {"int": index},
            "model": {"string": pick(["tern", "tern", "skua"])},
            "firmware": {"version": pick(["1.9.0", "1.10.0", "1.10.0+b2"])},
            "bus.example.com/root": pick([{"int": 0}, {"int": 0}, {"int": 1}, {"int": 1}, {"string": "1"}]),
        }
        attributes |= {"serial": {"string": f"s{index}"}} if self.maybe(0.8) else {}  # E: no two are equal
        attributes |= {"ecc": {"bool": self.maybe(0.7)}} if self.maybe(0.85) else {}
        device = {"name": f"{kind}-{index}", "attributes": attributes}
        device["capacity"] = {"memory": {"value": pick(["16Gi", "40Gi", "80Gi"])}}
        if kind == "nic" and self.uses("sharing"):
            device |= {"allowMultipleAllocations": True, "capacity": {"lanes": self.consumable()}}
            device["capacity"] |= {"queues": self.consumable()} if self.maybe(0.3) else {}
        elif self.uses("counters", 0.85):  # G: never shared; F: never tainted
            counters = {"slices": {"value": pick("1123")}} | ({"memory": {"value": "10Gi"}} if self.maybe(0.5) else {})
            return device | {"consumesCounters": [{"counterSet": pick(["left", "right"]), "counters": counters}]}
        return device | ({"taints": self.random.sample(_TAINTS, pick([1, 1, 2]))} if self.uses("taints", 0.5) else {})

    def consumable(self):
        policy = self.random.choice(_POLICIES)
        return {"value": self.random.choice(["8", "10", "12"])} | ({"requestPolicy": policy} if policy else {})

    def add_classes(self):
        problem = self.problem
        for name, kinds in {"gpu": ["gpu"], "nic": ["nic"], "any": ["gpu", "nic"]}.items():
            selectors = [
                problem.selector(f"device.driver == '{problem.driver}'", lambda _: True),
                problem.selector(
                    f"device.attributes['{problem.driver}'].kind in {kinds}",
                    lambda device, kinds=kinds: _value(device, "kind") in kinds,
                ),
            ]
            configs = [self.opaque() for _ in range(2) if self.uses("config", 0.5)]
            spec = {"selectors": selectors, "config": configs}
            problem.classes.append({"metadata": {"name": f"{problem.name}-{name}"}, "spec": spec})

    def opaque(self):
        return {"opaque": {"driver": self.problem.driver, "parameters": {"setting": self.random.randrange(10**9)}}}

    def selector(self):
        own, limit = f"device.attributes['{self.problem.driver}']", self.random.randint(1, 5)
        memory = f"device.capacity['{self.problem.driver}'][?'memory'].orValue(quantity('1Ti'))"
        choices = [
            (f"{own}.index >= {limit}", lambda d: _value(d, "index") >= limit),
            (f"{own}.index <= {limit}", lambda d: _value(d, "index") <= limit),
            (f"{own}.model.matches('^t')", lambda d: _value(d, "model") == "tern"),
            (f"has({own}.ecc) && {own}.ecc", lambda d: _value(d, "ecc") is True),
            (f"{own}.firmware.isGreaterThan(semver('1.9.5'))", lambda d: _value(d, "firmware") != "1.9.0"),
            ("device.attributes['bus.example.com'].root != 1", lambda d: _value(d, "bus.example.com/root") != 1),
            (f"!{memory}.isLessThan(quantity('20G'))", lambda d: d["capacity"].get("memory") != {"value": "16Gi"}),
        ]
        return self.problem.selector(*self.random.choice(choices))

    def add_claim(self):
        pick = self.random.choice
        match, distinct = self.uses("match", 0.8), self.uses("distinct", 0.8)
        constrained, requests = match or distinct, []
        for index in range(pick([1, 1, 2, 2, 3] if not self.problem.claims else [1, 1, 1, 2])):
            if self.uses("alternatives", 0.6):
                options = [
                    {"name": f"a{n}"} | self.option(distinct, may_take_all=n == 0 and not constrained)  # B, C
                    for n in range(pick([2, 2, 3]))
                ]
                requests.append({"name": f"r{index}", "firstAvailable": options})
            else:
                option = self.option(distinct, may_take_all=index == 0 or not constrained)  # C
                option |= {"adminAccess": True} if self.uses("admin", 0.5) else {}
                requests.append({"name": f"r{index}", "exactly": option})
        own = self.problem.driver
        shared = pick(["bus.example.com/root", f"{own}/model", f"{own}/firmware", f"{own}/ecc"])
        constraints = [{"matchAttribute": shared}] * match + [{"distinctAttribute": f"{own}/serial"}] * distinct
        configs = [self.opaque() for _ in range(3) if self.uses("config", 0.5)]
        self.problem.add_claim(
            {
                "requests": requests,
                "constraints": [constraint | self.scope(requests) for constraint in constraints],
                "config": [config | self.scope(requests) for config in configs],
            }
        )

    def scope(self, requests):
        names = [request["name"] for request in requests]
        names += [f"{r['name']}/{option['name']}" for r in requests for option in r.get("firstAvailable", [])]
        return {"requests": self.random.sample(names, min(len(names), self.random.randint(0, 2)))}

    def option(self, distinct, may_take_all):
        pick = self.random.choice
        kind = pick(["gpu", "nic", "nic", "any"] if "sharing" in self.allowed else ["gpu", "gpu", "nic", "any", "any"])
        may_share = kind != "gpu" and "sharing" in self.allowed
        option = {"deviceClassName": f"{self.problem.name}-{kind}"}
        option["selectors"] = [self.selector() for _ in range(pick([0, 0, 0, 1, 1]))]
        # A second such request would nearly always want a device of the first.
        chance = 0.15 if "all" in self.problem.features else 0.8
        if may_take_all and not may_share and self.uses("all", chance):  # D
            option |= {"allocationMode": "All", "selectors": [self.selector() for _ in range(pick([0, 1, 1, 2]))]}
        elif not (may_share and distinct):  # E
            option["count"] = pick([1, 1, 1, 1, 2, 2, _MOST_PER_REQUEST])
        if may_share and self.maybe(0.75):
            amounts = {"lanes": pick(["1", "2", "3", "4", "5", "7", "2500m"])}
            option["capacity"] = {"requests": amounts | ({"queues": pick("135")} if self.maybe(0.15) else {})}
        elif self.maybe(0.1):
            option["capacity"] = {"requests": {"memory": "32Gi"}}
        if self.uses("taints", 0.7):
            option["tolerations"] = self.random.sample(_TOLERATIONS, pick([1, 2]))
        return option

    def add_pools(self):
        devices = self.random.sample(self.devices, len(self.devices))
        cut = self.random.choice([len(devices), self.random.randrange(1, len(devices))])
        for pool, members in {"first": devices[:cut], "second": devices[cut:]}.items():
            if members:
                self.add_pool(pool, members)
        options = [request.get("exactly", {}) for claim in self.problem.claims for request in _requests(claim)]
        if any(option.get("allocationMode") == "All" for option in options) and self.uses("incomplete"):
            # H: it has nothing for ExactCount, and `All` must fail under both rules.
            self.problem.add_slice("unfinished", [], count=2, nodeName=self.problem.name)
        if self.uses("network", 0.5):
            self.add_slice("far", [self.lure()], nodeSelector=_term(rack=f"{self.problem.name}-far"))

    def add_pool(self, pool, devices):
        name = self.problem.name
        reaches = [
            {"allNodes": True},
            {"nodeSelector": _term(rack=name)},
            {"nodeSelector": _term(fabric="fast", rack=name)},
        ]
        reach = self.random.choice([*reaches, None]) if self.uses("network", 0.8) else {"nodeName": name}
        if reach is None:
            reach = {"perDeviceNodeSelection": True}
            for device in devices:
                device |= self.random.choice([*reaches, {"nodeName": name}, {"nodeName": f"{name}-far"}])
        elif "nodeName" not in reach and self.maybe(0.3):
            devices[0]["bindsToNode"] = True
        counted = any("consumesCounters" in device for device in devices)
        if counted:
            counters = {"slices": {"value": self.random.choice("345")}, "memory": {"value": "20Gi"}}
            reach = reach | {"sharedCounters": [{"name": side, "counters": counters} for side in ("left", "right")]}
        may_split = not counted and "perDeviceNodeSelection" not in reach  # H: a node sees all of a pool, or none
        parts = [devices[:1], devices[1:]] if may_split and self.maybe(0.3) else [devices]
        for part in parts:
            self.add_slice(pool, part, count=len(parts), **reach)
        if self.uses("stale", 0.8):
            self.add_slice(pool, [self.lure()], generation=1, nodeName=name)
        # One at most, which cannot overdraw a counter.
        if self.uses("busy", 0.8):
            self.store(pool, self.random.choice(devices))

    def add_slice(self, pool, devices, **spec):
        """A: the n-th device is always a spacer, which no class selects and which has room for anything."""
        roomy = {name: {"value": "1Ti"} for name in ("memory", "lanes", "queues")}
        spacer = {"attributes": {"kind": {"string": "spacer"}}, "capacity": roomy}
        spacer |= {"nodeName": self.problem.name} if "perDeviceNodeSelection" in spec else {}
        count = len(self.devices) if "all" in self.problem.features else _MOST_PER_REQUEST
        spacers = [{"name": f"spacer-{len(self.problem.slices)}-{n}"} | spacer for n in range(count)]
        self.problem.add_slice(pool, spacers + devices, **spec)

    def lure(self):
        """A device that would be welcome, if only it could be had."""
        model = self.random.choice(self.devices)
        return {"name": "lure", "attributes": model["attributes"], "capacity": {"memory": {"value": "80Gi"}}}

    def store(self, pool, device):
        problem = self.problem
        result = {"request": "r", "driver": problem.driver, "pool": pool, "device": device["name"]}
        option = {"deviceClassName": f"{problem.name}-any"}
        if self.uses("admin", 0.4):
            result["adminAccess"] = option["adminAccess"] = True
        if device.get("allowMultipleAllocations"):
            result["shareID"] = f"00000000-0000-4000-8000-{len(problem.stored):012}"
            result["consumedCapacity"] = {name: self.random.choice("468") for name in device["capacity"]}
        name = f"{problem.name}-stored-{len(problem.stored)}"
        allocation = {"devices": {"results": [result]}, "nodeSelector": _term(rack=problem.name)}
        status = {
            "allocation": allocation | {"allocationTimestamp": "2025-01-01T00:00:00Z"},  # I
            "reservedFor": [{"apiGroup": "example.com", "resource": "others", "name": "other", "uid": "other"}],
        }
        spec = {"devices": {"requests": [{"name": "r", "exactly": option}]}}
        problem.stored.append({"metadata": {"name": name}, "spec": spec, "status": status})
        problem.joined += [name] * self.maybe(0.3)


def _requests(claim):
    return claim["spec"]["devices"]["requests"]


def _term(**labels):
    expressions = [{"key": key, "operator": "In", "values": [value]} for key, value in labels.items()]
    return {"nodeSelectorTerms": [{"matchExpressions": expressions}]}
