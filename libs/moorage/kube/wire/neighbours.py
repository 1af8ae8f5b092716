"""A pod's rules about other pods, and PodDisruptionBudgets."""

from collections.abc import Iterator
from typing import Any

from msgspec import Raw, field

from moorage.kube.wire.meta import Object, Wire
from moorage.kube.wire.nesting import decoder
from moorage.kube.wire.podspec import LabelSelector, PodObject
from moorage.model.neighbours import DisruptionBudget, PodSelection, PodTerm, Spread
from moorage.model.selectors import Selector, equalities


def pod_terms(wire: PodObject) -> Iterator[PodTerm]:
    """The pod's affinity and anti-affinity terms.

    The API server has already merged `matchLabelKeys` and `mismatchLabelKeys` into their selectors.
    """
    affinity = wire.spec.affinity
    for rules, repels in ((affinity.pod_affinity, False), (affinity.pod_anti_affinity, True)):
        weighted = [
            *((0, term) for term in rules.required),
            *((each.weight, each.pod_affinity_term) for each in rules.preferred),
        ]
        for weight, term in weighted:
            namespaces = term.namespaces or ([] if term.namespace_selector else [wire.metadata.namespace])
            pods = PodSelection(_selector(term.label_selector), tuple(namespaces), _selector(term.namespace_selector))
            yield PodTerm(term.topology_key, pods, repels, weight)


def spreads(wire: PodObject) -> Iterator[Spread]:
    labels = wire.metadata.labels
    for each in wire.spec.topology_spread_constraints:
        selector, own = (
            _selector(each.label_selector),
            equalities({k: labels[k] for k in each.match_label_keys if k in labels}),
        )
        yield Spread(
            each.topology_key,
            each.max_skew,
            None if selector is None else tuple(dict.fromkeys(selector + own)),
            required=each.when_unsatisfiable == "DoNotSchedule",
            min_domains=each.min_domains or 1,
            within_affinity=each.node_affinity_policy != "Ignore",
            within_tolerations=each.node_taints_policy == "Honor",
        )


class _BudgetSpec(Wire):
    selector: LabelSelector | None = None


class _BudgetStatus(Wire):
    disruptions_allowed: int = 0
    disrupted_pods: dict[str, Any] | None = None


class _Budget(Object):
    spec: _BudgetSpec = field(default_factory=_BudgetSpec)
    status: _BudgetStatus = field(default_factory=_BudgetStatus)


_decode_budget = decoder(_Budget)


def parse_budget(raw: Raw) -> DisruptionBudget:
    meta, spec, status = (wire := _decode_budget(raw)).metadata, wire.spec, wire.status
    disrupted, selector = tuple(sorted(status.disrupted_pods or ())), _selector(spec.selector)
    return DisruptionBudget(
        meta.namespace, meta.name, selector or (), status.disruptions_allowed, disrupted, selector == ()
    )


def _selector(wire: LabelSelector | None) -> Selector | None:
    return None if wire is None else wire.selector
