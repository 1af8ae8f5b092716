"""Reads the network topology rules of Volcano, Koordinator, Kueue and Kubernetes, and a pod's rank.

A rule that cannot be read becomes a rule with a `problem`, so that a waiver can still set it aside.
"""

import re
from collections.abc import Callable
from functools import partial
from itertools import pairwise

from moorage.kube.wire.meta import Metadata, Wire, annotation
from moorage.kube.wire.podspec import LabelSelector
from moorage.model._network_topology import HierarchyApi, PodSlices, SubGroupPolicy, TopologyRule
from moorage.model.values import InvalidValueError, quote, shorten

KOORDINATOR_SPEC = "gang.scheduling.koordinator.sh/network-topology-spec"
VOLCANO_MODE = "volcano.sh/network-topology-mode"
VOLCANO_TIER = "volcano.sh/network-topology-highest-tier"
KUEUE_REQUIRED = "kueue.x-k8s.io/podset-required-topology"
KUEUE_PREFERRED = "kueue.x-k8s.io/podset-preferred-topology"
KUEUE_SLICE_LEVEL = "kueue.x-k8s.io/podset-slice-required-topology"
KUEUE_SLICE_SIZE = "kueue.x-k8s.io/podset-slice-size"
ASSIGNED_BY_KUEUE = "kueue.x-k8s.io/podset"
"""The label of a pod whose topology domain Kueue has chosen. Kueue writes its choice into the pod's node selector."""
_KEYS = frozenset({KOORDINATOR_SPEC, VOLCANO_MODE, VOLCANO_TIER, KUEUE_REQUIRED, KUEUE_PREFERRED, KUEUE_SLICE_LEVEL})
_RANKS = (
    "gang.scheduling.koordinator.sh/network-topology-index",
    "kueue.x-k8s.io/pod-group-pod-index",
    "batch.kubernetes.io/job-completion-index",
    "volcano.sh/task-index",
    "apps.kubernetes.io/pod-index",
)
_NUMBER = re.compile(r"[0-9]{1,9}")
_LONGEST_LEVEL = 317
"""As long as a label's key can be."""
_MOST_ENTRIES = 16

_Reader = Callable[[], TopologyRule | None]


class NetworkTopology(Wire):
    mode: str = ""
    highest_tier_allowed: int | None = None
    highest_tier_name: str = ""


class SubGroupPolicySpec(Wire):
    name: str = ""
    network_topology: NetworkTopology | None = None
    sub_group_size: int | None = None
    min_sub_groups: int | None = None
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] | None = None


class _Gather(Wire):
    layer: str = ""
    strategy: str = ""
    pod_count_multiple: int = 0


class _GatherSpec(Wire):
    gather_strategy: list[_Gather] | None = None


def pod_rule(meta: Metadata) -> TopologyRule | None:
    if _KEYS.isdisjoint(meta.annotations):
        return None
    return _only(partial(_volcano_annotations, meta), partial(_koordinator, meta), partial(_kueue, meta))


def group_rule(meta: Metadata, spec: NetworkTopology | None) -> TopologyRule | None:
    """The rule of a PodGroup of Volcano, Koordinator or scheduler-plugins."""
    return _only(partial(_volcano, spec, "spec.networkTopology"), partial(_koordinator, meta))


def native_rule(keys: list[str]) -> TopologyRule | None:
    """The rule of Kubernetes' own PodGroup, whose API allows one key."""
    if len(keys) > 1 or not all(keys):
        problem = f"spec.schedulingConstraints.topology has the keys {quote(keys)}, but must have one"
        return TopologyRule(HierarchyApi.KUEUE, problem=problem)
    return TopologyRule(HierarchyApi.KUEUE, required=True, levels=_levels(*keys)) if keys else None


def sub_group_policies(listed: list[SubGroupPolicySpec] | None) -> tuple[SubGroupPolicy, ...]:
    return tuple(
        SubGroupPolicy(
            shorten(each.name, _LONGEST_LEVEL),
            each.label_selector.selector if each.label_selector else (),
            each.match_label_keys or (),
            max(each.sub_group_size or 1, 1),
            max(each.min_sub_groups or 0, 0),
            _only(partial(_volcano, each.network_topology, f"spec.subGroupPolicy[{at}].networkTopology")),
        )
        for at, each in enumerate(listed or ())
    )


def rank_of(meta: Metadata) -> int | None:
    """The pod's index in its job. A value that is no whole number counts as none."""
    texts = (meta.annotations.get(key) or meta.labels.get(key) for key in _RANKS)
    return next((int(text) for text in texts if text and _NUMBER.fullmatch(text)), None)


def _only(*readers: _Reader) -> TopologyRule | None:
    try:
        rules = [rule for read in readers if (rule := read())]
        if len(rules) > 1:
            projects = " and ".join(each.api.name.title() for each in rules)
            raise InvalidValueError(f"the network topology rules of {projects} conflict; keep one")
    except InvalidValueError as error:
        return TopologyRule(HierarchyApi.KUEUE, problem=str(error))
    return rules[0] if rules else None


def _volcano(spec: NetworkTopology | None, where: str) -> TopologyRule | None:
    if spec is None:
        return None
    mode, tier, name = spec.mode.lower() or "hard", spec.highest_tier_allowed, spec.highest_tier_name
    if mode not in ("hard", "soft"):
        raise InvalidValueError(f"the mode of {where} is {quote(spec.mode)}, but must be hard or soft")
    if tier is not None and name:
        raise InvalidValueError(f"{where} has both the tier {tier} and the tier name {quote(name)}; keep one")
    if mode == "soft" or (tier is None and not name):
        return TopologyRule(HierarchyApi.VOLCANO)
    return TopologyRule(HierarchyApi.VOLCANO, required=True, levels=_levels(name), tier=tier)


def _volcano_annotations(meta: Metadata) -> TopologyRule | None:
    mode, has_tier = meta.annotations.get(VOLCANO_MODE, ""), bool(meta.annotations.get(VOLCANO_TIER))
    spec = NetworkTopology(mode, _number(meta, VOLCANO_TIER) if has_tier else None)
    return _volcano(spec, f"annotation {VOLCANO_MODE}") if mode or has_tier else None


def _koordinator(meta: Metadata) -> TopologyRule | None:
    if (spec := annotation(meta, KOORDINATOR_SPEC, _GatherSpec)) is None:
        return None
    entries, where = spec.gather_strategy or [], f"annotation {KOORDINATOR_SPEC}"
    if len(entries) > _MOST_ENTRIES:
        raise InvalidValueError(f"{where} has more than {_MOST_ENTRIES} entries")
    for each in entries:
        if each.strategy not in ("MustGather", "PreferGather", ""):
            raise InvalidValueError(f"{where} has the strategy {quote(each.strategy)}, not MustGather or PreferGather")
        if each.pod_count_multiple < 0 or not each.layer:
            raise InvalidValueError(f"{where} has an entry without a layer, or with a podCountMultiple below zero")
    multiples = sorted({(-each.pod_count_multiple, each.layer) for each in entries if each.pod_count_multiple})
    slices = tuple(PodSlices(_levels(layer)[0], -size) for size, layer in multiples)
    for outer, inner in pairwise(slices):
        if outer.size % inner.size:
            raise InvalidValueError(f"{where} has the conflicting multiples {outer.size} and {inner.size}")
    layers = _levels(*sorted({each.layer for each in entries if each.strategy == "MustGather"}))
    return TopologyRule(HierarchyApi.KOORDINATOR, bool(layers), layers, slices=slices)


def _kueue(meta: Metadata) -> TopologyRule | None:
    required, preferred, sliced = (
        meta.annotations.get(key, "").strip() for key in (KUEUE_REQUIRED, KUEUE_PREFERRED, KUEUE_SLICE_LEVEL)
    )
    if ASSIGNED_BY_KUEUE in meta.labels or not (required or preferred or sliced):
        return None
    if required and preferred:
        raise InvalidValueError(f"the annotations {KUEUE_REQUIRED} and {KUEUE_PREFERRED} conflict; keep one")
    slices = (PodSlices(_levels(sliced)[0], _number(meta, KUEUE_SLICE_SIZE, least=1)),) if sliced else ()
    return TopologyRule(HierarchyApi.KUEUE, bool(required), _levels(required or preferred or sliced), slices=slices)


def _levels(*names: str) -> tuple[str, ...]:
    return tuple(shorten(name, _LONGEST_LEVEL) for name in names if name)


def _number(meta: Metadata, key: str, least: int = 0) -> int:
    if not _NUMBER.fullmatch(text := meta.annotations.get(key, "").strip()) or int(text) < least:
        raise InvalidValueError(f"annotation {key} is {quote(text)}, but must be a whole number from {least} up")
    return int(text)
