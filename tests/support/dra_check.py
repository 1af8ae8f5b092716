"""Judges an allocation from the manifests alone. It shares no code with the product, so that it can check it."""

import math
import re
from collections import Counter
from fractions import Fraction
from typing import NamedTuple

FINALIZER = "resource.kubernetes.io/delete-protection"

_UNITS = {"": 1, "m": Fraction(1, 1000), "k": 1000, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}


class Offer(NamedTuple):
    device: dict
    slice: dict

    @property
    def shared(self):
        return self.device.get("allowMultipleAllocations", False)

    @property
    def reach(self):
        return self.device if self.slice.get("perDeviceNodeSelection") else self.slice


def faults(problem, pod, claims, *, upstream=False):
    """What is wrong with a bound pod's claims, given by name as stored. Each fault starts with the rule that it breaks.

    `upstream` excuses two habits of kube-scheduler 1.34.3: it does not copy tolerations, and it repeats a claim's
    config for each request that the config names.
    """
    return list(_Judge(problem, upstream).faults(pod, claims))


def amount(text):
    number, unit = re.fullmatch(r"([0-9.]+)(\D*)", text).groups()
    return Fraction(number) * _UNITS[unit]


def results_of(claim):
    return claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results", [])


class _Judge:
    def __init__(self, problem, upstream):
        self.problem, self.upstream = problem, upstream
        self.classes = {each["metadata"]["name"]: each["spec"] for each in problem.classes}
        self.offers = {}
        specs = [each["spec"] for each in problem.slices]
        for spec in specs:
            pool = spec["pool"]
            if pool["generation"] == max(s["pool"]["generation"] for s in specs if s["pool"]["name"] == pool["name"]):
                for offer in (Offer(device, spec) for device in spec["devices"]):
                    if self.reaches(offer.reach):
                        self.offers[spec["driver"], pool["name"], offer.device["name"]] = offer

    def faults(self, pod, claims):
        if pod["spec"].get("nodeName") != self.problem.name:
            yield "node: the pod is not on its node"
        consumer = {"resource": "pods", "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]}
        for before in self.problem.stored:
            name, status = before["metadata"]["name"], before["status"]
            if claims[name]["status"]["allocation"] != status["allocation"]:
                yield f"stored: the allocation of {name} has changed"
            added = [user for user in claims[name]["status"]["reservedFor"] if user not in status["reservedFor"]]
            kept = len(claims[name]["status"]["reservedFor"]) - len(added) == len(status["reservedFor"])
            if not kept or added != [consumer] * (name in self.problem.joined):
                yield f"reservedFor: wrong in {name}"
        new = [claims[wanted["metadata"]["name"]] for wanted in self.problem.claims]
        if unknown := [_id(result) for claim in new for result in results_of(claim) if _id(result) not in self.offers]:
            yield f"offer: {unknown} are not offered to the node"
            return
        for wanted, claim in zip(self.problem.claims, new, strict=True):
            if FINALIZER not in claim["metadata"].get("finalizers", []):
                yield "finalizer: missing"
            if claim["status"].get("reservedFor") != [consumer]:
                yield "reservedFor: not just the pod"
            yield from self.claim_faults(wanted["spec"]["devices"], claim)
        yield from self.total_faults(new)

    def claim_faults(self, spec, claim):
        results, chosen = results_of(claim), {}
        for request in spec["requests"]:
            options = {f"{request['name']}/{o['name']}": o for o in request.get("firstAvailable", [])}
            options = options or {request["name"]: request["exactly"]}
            used = {name: option for name, option in options.items() if any(r["request"] == name for r in results)}
            if len(used) != 1:
                yield f"count: {len(used)} options of {request['name']} have devices"
            chosen |= used
        if strays := {result["request"] for result in results} - chosen.keys():
            yield f"count: nobody asked for {strays}"
            return
        for name, option in chosen.items():
            yield from self.option_faults(name, option, [result for result in results if result["request"] == name])
        for constraint in spec.get("constraints", []):
            yield from self.constraint_faults(constraint, results)
        if any(n > 1 and not self.offers[key].shared for key, n in Counter(map(_id, results)).items()):
            yield "twice: a device is in one claim twice"
        allocation = claim["status"].get("allocation", {})
        yield from self.config_faults(spec, chosen, allocation.get("devices", {}).get("config", []))
        if _terms(allocation.get("nodeSelector")) != self.terms([self.offers[_id(result)] for result in results]):
            yield f"nodeSelector: {allocation.get('nodeSelector')}"

    def option_faults(self, name, option, results):
        if option.get("allocationMode") == "All":
            wanted = [
                key for key, offer in self.offers.items() if self.selects(option, offer) and _large(option, offer)
            ]
            if sorted(map(_id, results)) != sorted(wanted):
                yield f"count: {name} should have all of {wanted}"
        elif len(results) != option.get("count", 1):
            yield f"count: {name} has {len(results)} devices"
        tolerations = option.get("tolerations", [])
        for result in results:
            offer, where = self.offers[_id(result)], f"{result['device']} for {name}"
            if not self.selects(option, offer):
                yield f"selectors: {where}"
            if result.get("adminAccess", False) != option.get("adminAccess", False):
                yield f"adminAccess: {where}"
            if not all(any(_tolerates(t, taint) for t in tolerations) for taint in offer.device.get("taints", [])):
                yield f"taints: {where}"
            if not self.upstream and result.get("tolerations", []) != tolerations:
                yield f"tolerations: {where}"
            consumed = {key: amount(text) for key, text in result.get("consumedCapacity", {}).items()}
            if not _large(option, offer) or consumed != (_share(option, offer) if offer.shared else {}):
                yield f"share: {where} consumes {result.get('consumedCapacity')}"
            if ("shareID" in result) != offer.shared:
                yield f"shareID: {where}"

    def constraint_faults(self, constraint, results):
        attribute = constraint.get("matchAttribute") or constraint["distinctAttribute"]
        bare = attribute.removeprefix(f"{self.problem.driver}/")
        covered = [self.offers[_id(result)] for result in results if _covers(constraint, result["request"])]
        values = [repr(offer.device["attributes"].get(bare)) for offer in covered]
        if "matchAttribute" in constraint and ("None" in values or len(set(values)) > 1):
            yield f"match: {attribute} is {values}"
        if "distinctAttribute" in constraint and ("None" in values or len(set(values)) < len(values)):
            yield f"distinct: {attribute} is {values}"

    def config_faults(self, spec, chosen, found):
        users = {}
        for name, option in chosen.items():
            users.setdefault(option["deviceClassName"], []).append(name)
        expected = [
            ("FromClass", names, config["opaque"])
            for class_name, names in users.items()
            for config in self.classes[class_name].get("config", [])
        ]
        expected += [
            ("FromClaim", config["requests"], config["opaque"])
            for config in spec.get("config", [])
            if any(_covers(config, name) for name in chosen)
        ]
        found = [(config["source"], config.get("requests", []), config["opaque"]) for config in found]
        if self.upstream:
            found = [config for index, config in enumerate(found) if config not in found[:index]]
        if found != expected:
            yield f"config: {found} instead of {expected}"

    def total_faults(self, new):
        """Admin access occupies nothing once it is stored."""
        results = [r for claim in new + self.problem.stored for r in results_of(claim) if _id(r) in self.offers]
        shares = [(_id(result), result["shareID"]) for result in results if "shareID" in result]
        if len(set(shares)) < len(shares):
            yield "shareID: used twice"
        results = [result for result in results if not result.get("adminAccess")]
        # A stored device that the node cannot reach still draws on its counters.
        held = {_id(r) for claim in new + self.problem.stored for r in results_of(claim) if not r.get("adminAccess")}
        for key, offer in self.offers.items():
            takers = [result for result in results if _id(result) == key]
            if len(takers) > 1 and not offer.shared:
                yield f"twice: {key} is given {len(takers)} times"
            for name, capacity in offer.device["capacity"].items():
                if sum(amount(r.get("consumedCapacity", {}).get(name, "0")) for r in takers) > amount(
                    capacity["value"]
                ):
                    yield f"capacity: {name} of {key} is exceeded"
        for spec in (each["spec"] for each in self.problem.slices):
            devices = [d for d in spec["devices"] if (spec["driver"], spec["pool"]["name"], d["name"]) in held]
            for counter_set in spec.get("sharedCounters", []):
                draws = [
                    draw["counters"]
                    for device in devices
                    for draw in device.get("consumesCounters", [])
                    if draw["counterSet"] == counter_set["name"]
                ]
                for name, counter in counter_set["counters"].items():
                    if sum(amount(draw[name]["value"]) for draw in draws if name in draw) > amount(counter["value"]):
                        yield f"counters: {name} of {counter_set['name']} is overdrawn"

    def selects(self, option, offer):
        selectors = self.classes[option["deviceClassName"]]["selectors"] + option.get("selectors", [])
        return all(self.problem.predicates[selector["cel"]["expression"]](offer.device) for selector in selectors)

    def reaches(self, reach):
        if "nodeSelector" in reach:
            [term] = reach["nodeSelector"]["nodeSelectorTerms"]
            return all(self.problem.labels.get(each["key"]) in each["values"] for each in term["matchExpressions"])
        return reach.get("allNodes") or reach["nodeName"] == self.problem.name

    def terms(self, offers):
        if any("nodeName" in offer.reach or offer.device.get("bindsToNode") for offer in offers):
            return [[("matchFields", "metadata.name", "In", self.problem.name)]]
        merged = {each for offer in offers for term in _terms(offer.reach.get("nodeSelector")) for each in term}
        return [sorted(merged)] if merged else []


def _id(result):
    return result["driver"], result["pool"], result["device"]


def _covers(scoped, request):
    return not scoped["requests"] or bool({request, request.partition("/")[0]} & set(scoped["requests"]))


def _terms(selector):
    return [
        sorted((kind, each["key"], each["operator"], *each["values"]) for kind in term for each in term[kind])
        for term in (selector or {}).get("nodeSelectorTerms", [])
    ]


def _tolerates(toleration, taint):
    return (
        toleration.get("effect", taint["effect"]) == taint["effect"]
        and toleration.get("key", taint["key"]) == taint["key"]
        and (toleration["operator"] == "Exists" or toleration.get("value") == taint.get("value"))
    )


def _asked(option):
    return {name: amount(text) for name, text in option.get("capacity", {}).get("requests", {}).items()}


def _large(option, offer):
    capacity = offer.device["capacity"]
    return all(name in capacity and asked <= amount(capacity[name]["value"]) for name, asked in _asked(option).items())


def _share(option, offer):
    return {name: _rounded(_asked(option).get(name), capacity) for name, capacity in offer.device["capacity"].items()}


def _rounded(asked, capacity):
    """None if the policy allows nothing that large."""
    policy = capacity.get("requestPolicy", {})
    if asked is None:
        return amount(policy.get("default", capacity["value"]))
    if "validValues" in policy:
        return min((value for value in map(amount, policy["validValues"]) if value >= asked), default=None)
    limits = {name: amount(text) for name, text in policy.get("validRange", {}).items()}
    least = limits.get("min", 0)
    asked = max(asked, least)
    if "step" in limits:
        asked = least + math.ceil((asked - least) / limits["step"]) * limits["step"]
    return asked if asked <= limits.get("max", asked) else None
