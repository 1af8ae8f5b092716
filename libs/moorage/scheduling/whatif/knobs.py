"""The changes to a pod and its claims that could help it fit."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from moorage.model.claims import Claim, ClaimSpec, Option
from moorage.model.nodes import Taint
from moorage.model.pods import Pod, Toleration
from moorage.model.policies import Exclusivity, Pinning, Policy
from moorage.model.quantities import CPU, MILLICORES_PER_CPU, format_amount, smallest_share
from moorage.scheduling._cluster.ledger import Ledger

RULE_SIZE = 50
"""The `size` of dropping a rule: it counts like giving up this percentage of a request."""

_LEVELS = 128
_TAINTS = 8
_CPU_STEPS = (1, 10, 100, 500, 1000, 2000, 4000, 8000)
_CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")
_LOOSER_POLICIES = (Policy.SINGLE_ZONE, Policy.RESTRICTED, Policy.BEST_EFFORT, Policy.NONE)


class Wish(NamedTuple):
    """A pod and its claims, as a trial may change them."""

    pod: Pod
    claims: dict[str, Claim]
    """The unallocated claims, by the pod's own name for each."""


class Level(NamedTuple):
    """One change. `words` describes it, `size` says how much it gives up, and `turn` applies it."""

    words: str
    size: int
    turn: Callable[[Wish], Wish]


Knob = Sequence[Level]
"""One thing that can be relaxed, such as a request, as a list of levels. A later level gives up more."""


def wish_of(pod: Pod, ledger: Ledger) -> Wish:
    stored = {each.name: ledger.claims.stored.get(f"{pod.ref.namespace}/{each.claim}") for each in pod.claims}
    return Wish(pod, {name: claim for name, claim in stored.items() if claim and not claim.allocation})


def knobs_for(wish: Wish, ledger: Ledger) -> list[Knob]:
    pod = wish.pod
    requests = (list(_lower_requests(pod, resource)) for resource in pod.requests)
    rules = ([Level(words, RULE_SIZE, change)] for words, change in (*_rules(pod), *_tolerations(pod, ledger)))
    return [knob for knob in (*requests, *_claim_knobs(wish), list(_policies(pod)), *rules) if knob]


def _pod_with(wish: Wish, **fields: Any) -> Wish:
    return wish._replace(pod=replace(wish.pod, **fields))


def _numa_with(wish: Wish, **fields: Any) -> Wish:
    return _pod_with(wish, numa=replace(wish.pod.numa, **fields))


def _constraints_with(wish: Wish, **fields: Any) -> Wish:
    return _pod_with(wish, constraints=replace(wish.pod.constraints, **fields))


def _lower_requests(pod: Pod, resource: str) -> Iterator[Level]:
    """Ever smaller requests of the resource, in round amounts that a person would write."""
    asked = pod.requests[resource]
    if resource == CPU:
        whole = pod.numa.pinning is not Pinning.NO
        steps = [step for step in _CPU_STEPS if step >= MILLICORES_PER_CPU or not whole]
    else:
        steps = [smallest_share(resource) << power for power in range(61)]
    step = next((step for step in steps if asked <= step * _LEVELS), asked // _LEVELS)
    for amount in range((asked - 1) // step * step, 0, -step):
        words = f"request {format_amount(resource, amount)} {resource} instead of {format_amount(resource, asked)}"
        yield Level(words, 100 * (asked - amount) // asked, partial(_requesting, resource, amount))


def _requesting(resource: str, amount: int, wish: Wish) -> Wish:
    extended, left = [], amount
    for each in wish.pod.extended:
        count = min(each.count, amount if each.init else left) if each.resource == resource else each.count
        left -= count if each.resource == resource and not each.init else 0  # an init container reuses devices
        extended += [replace(each, count=count)] if count else []
    return _pod_with(wish, requests=wish.pod.requests | {resource: amount}, extended=tuple(extended))


def _policies(pod: Pod) -> Iterator[Level]:
    for further, policy in enumerate(_LOOSER_POLICIES[_LOOSER_POLICIES.index(pod.numa.policy) + 1 :]):
        fields: dict[str, Any] = {"policy": policy, "as_on_empty_machine": False}
        words = f"use the NUMA policy {policy} instead of {pod.numa.policy}"
        if policy is Policy.NONE:
            words, fields["exclusivity"] = f"drop the NUMA policy {pod.numa.policy}", None
            fields |= {"pinning": Pinning.NO} if pod.numa.pinning is Pinning.IMPLIED else {}
        yield Level(words, RULE_SIZE + further, partial(_numa_with, **fields))


def _rules(pod: Pod) -> Iterator[tuple[str, Callable[[Wish], Wish]]]:
    numa, constraints = pod.numa, pod.constraints
    if constraints.gates:
        yield f"lift the gates {', '.join(constraints.gates)}", partial(_constraints_with, gates=())
    if numa.exclusivity is Exclusivity.REQUIRED:
        yield "set singleNUMANodeExclusive to Preferred", partial(_numa_with, exclusivity=Exclusivity.PREFERRED)
    if numa.bind_required:
        yield f"prefer the CPU bind policy {numa.bind_policy}, not require it", partial(_numa_with, bind_required=False)
    if numa.pinning is Pinning.REQUIRED:
        yield f"use the QoS class LS instead of {numa.qos}", partial(_numa_with, pinning=Pinning.NO)
    if constraints.node_terms:
        yield "drop the required node affinity", partial(_constraints_with, node_terms=())
    for requirement in constraints.node_selector:
        yield f"drop the node selector {requirement}", partial(_without_constraint, "node_selector", requirement)
    for spread in (each for each in constraints.spreads if each.required):
        words = f"make the spread over {spread.topology_key} ScheduleAnyway"
        yield words, partial(_without_constraint, "spreads", spread)
    for term in (each for each in pod.terms if not each.weight):
        words = f"prefer the {'anti-' * term.repels}affinity to {term.pods}, not require it"
        yield words, partial(_without, "terms", term)
    for port in pod.host_ports:
        yield f"give up the host port {port.port}/{port.protocol}", partial(_without, "host_ports", port)


def _without(field: str, item: object, wish: Wish) -> Wish:
    return _pod_with(wish, **{field: tuple(each for each in getattr(wish.pod, field) if each != item)})


def _without_constraint(field: str, item: object, wish: Wish) -> Wish:
    kept = tuple(each for each in getattr(wish.pod.constraints, field) if each != item)
    return _constraints_with(wish, **{field: kept})


def _tolerations(pod: Pod, ledger: Ledger) -> Iterator[tuple[str, Callable[[Wish], Wish]]]:
    """A toleration for each hard taint, except those by which Kubernetes marks a node that is in trouble."""
    nodes = [state.node for state in ledger.nodes.values() if state.exists]
    taints = {taint for node in nodes for taint in node.taints if taint.effect != "PreferNoSchedule"}
    chosen = (taint for taint in taints if not (pod.constraints.tolerates(taint) or "node.kubernetes.io/" in taint.key))
    for taint in sorted(chosen, key=str)[:_TAINTS]:
        yield f"tolerate the taint {taint}", partial(_tolerating, taint)
    if any(node.cordoned for node in nodes):
        yield "uncordon the node", partial(_tolerating, _CORDON)


def _tolerating(taint: Taint, wish: Wish) -> Wish:
    toleration = Toleration(taint.key, "Equal", taint.value, taint.effect)
    return _constraints_with(wish, tolerations=(*wish.pod.constraints.tolerations, toleration))


def _claim_knobs(wish: Wish) -> Iterator[Knob]:
    for name, claim in wish.claims.items():
        for option in (request[-1] for request in claim.spec.requests):
            where, change = f"the request {option.name} of the claim {name}", partial(_option_with, name, option.name)
            yield [
                Level(
                    f"ask for {count} device{'s' * (count > 1)} instead of {option.count} in {where}",
                    100 * (option.count - count) // option.count,
                    partial(change, count=count),
                )
                for count in range(min(option.count - 1, _LEVELS), 0, -1)
            ]
            if option.selectors:
                yield [Level(f"drop the selectors of {where}", RULE_SIZE, partial(change, selectors=()))]
        if claim.spec.constraints:
            yield [
                Level(f"drop the constraints of the claim {name}", RULE_SIZE, partial(_spec_with, name, constraints=()))
            ]


def _spec_with(name: str, wish: Wish, **fields: Any) -> Wish:
    if (claim := wish.claims.get(name)) is None:
        return wish
    return wish._replace(claims=wish.claims | {name: replace(claim, spec=replace(claim.spec, **fields))})


def _option_with(name: str, option_name: str, wish: Wish, **fields: Any) -> Wish:
    def changed(option: Option) -> Option:
        return replace(option, **fields) if option.name == option_name else option

    spec = wish.claims[name].spec if name in wish.claims else ClaimSpec()
    return _spec_with(name, wish, requests=tuple(tuple(map(changed, request)) for request in spec.requests))
