"""Builds the tree of pod sets from the rules of a gang group's PodGroups and pods."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

import msgspec

from moorage.model._network_topology import HierarchyApi, SubGroupPolicy, TopologyRule
from moorage.model.gangs import PodGroup
from moorage.model.pods import Pod
from moorage.model.selectors import selects
from moorage.model.values import InvalidValueError
from moorage.model.waivers import Waiver
from moorage.scheduling._gangs.index import Gang
from moorage.scheduling._gangs.members import counts_toward_minimum
from moorage.scheduling._gangs.pod_sets import PodSet
from moorage.scheduling._hierarchies.catalog import Hierarchies
from moorage.scheduling._hierarchies.levels import Hierarchy
from moorage.scheduling._topology.ranks import in_rank_order, slices_of


class PodSetBuilder:
    """Its methods raise `InvalidValueError` for rules that cannot be read, conflict, or name an unknown level."""

    def __init__(
        self, hierarchies: Hierarchies, waivers: Collection[str], rows: Mapping[str, int], queued: Collection[str]
    ) -> None:
        """`rows` has, by uid, where each survivor is. `queued` are the uids of the pods that are to be placed."""
        self._hierarchies, self._waivers, self._rows, self._queued = hierarchies, waivers, rows, queued

    def for_controller(self, name: str, pods: list[Pod], rule: TopologyRule) -> PodSet:
        return self._set(name, _counted(pods), rule)

    def for_gangs(self, gangs: Sequence[Gang], group_of: Callable[[str], PodGroup | None]) -> PodSet:
        """Koordinator's rule covers the whole gang group, and any other rule at most one gang."""
        groups = {gang.name: group_of(gang.name) for gang in gangs}
        shared = self._agreed(HierarchyApi.KOORDINATOR, [each.topology for each in groups.values() if each])
        pods = _counted([pod for gang in gangs for pod in gang.members])
        shared = shared or self._agreed(HierarchyApi.KOORDINATOR, [pod.topology for pod in pods])
        if len(gangs) == 1:
            return self._of_gang(gangs[0], groups[gangs[0].name], pods, shared)
        children = [
            self._of_gang(gang, groups[gang.name], _counted(gang.members), None, self._hierarchy(shared))
            for gang in sorted(gangs, key=lambda each: each.name)
        ]
        children = [each for each in children if each.has_hard_rules or each.hierarchy is not self._hierarchy(shared)]
        name = f"gang group of {min(groups)}"
        return self._set(name, pods, shared, children, least=sum(gang.least for gang in gangs))

    def _of_gang(
        self,
        gang: Gang,
        group: PodGroup | None,
        pods: list[Pod],
        koordinators: TopologyRule | None,
        inherited: Hierarchy | None = None,
    ) -> PodSet:
        own = self._usable(group.topology if group else None)
        own = own if own and own.api is not HierarchyApi.KOORDINATOR else None
        # Volcano makes a PodGroup from the pods' annotations, so the PodGroup has the last word.
        annotated = [] if own and own.api is HierarchyApi.VOLCANO else [pod.topology for pod in pods]
        volcanos = self._agreed(HierarchyApi.VOLCANO, annotated)
        rules = [each for each in (own, koordinators, volcanos) if each]
        if len(rules) > 1:
            raise _conflict(*rules[:2])
        rule, name = rules[0] if rules else None, f"gang {gang.name}"
        inherited = self._hierarchy(rule) or inherited
        policies = group.sub_groups if group and Waiver.SUB_GROUPS not in self._waivers else ()
        if by_kueue := self._by_kueue_rule(pods):
            is_for_all = all(len(alike) == len(pods) for alike in by_kueue.values())
            least = gang.least if is_for_all else 0
            children = [
                self._by_policies(name, alike, each, policies, inherited, least) for each, alike in by_kueue.items()
            ]
            if policies and not is_for_all:
                raise InvalidValueError("a subGroupPolicy conflicts with Kueue's rules on only some of the pods")
            if is_for_all and not rule:
                return children[0]
            return self._set(name, pods, rule, children, inherited, gang.least)
        return self._by_policies(name, pods, rule, policies, inherited, gang.least)

    def _by_policies(
        self,
        name: str,
        pods: list[Pod],
        rule: TopologyRule | None,
        policies: Sequence[SubGroupPolicy],
        inherited: Hierarchy | None,
        least: int,
    ) -> PodSet:
        split: dict[tuple[int, tuple[str, ...]], list[Pod]] = {}
        for pod in pods if policies else ():
            if found := sub_group_of(pod, policies):
                split.setdefault(found, []).append(pod)
        children, wanted = [], {each.name: each.least for each in policies if each.least}
        for (at, values), alike in split.items():
            policy = policies[at]
            label = "-".join((policy.name, *values))
            child = self._sub_group("sub-group", label, name, alike, self._usable(policy.rule), policy.size)
            hierarchy = child.hierarchy or self._hierarchy(rule) or inherited
            children.append(replace(child, policy=policy.name, hierarchy=hierarchy))
            if policy.name in wanted and not child.members:  # all have succeeded
                wanted[policy.name] -= 1
        return replace(self._set(name, pods, rule, children, inherited, least), least_sub_groups=wanted)

    def _set(
        self,
        name: str,
        pods: list[Pod],
        rule: TopologyRule | None,
        children: Sequence[PodSet] = (),
        inherited: Hierarchy | None = None,
        least: int = 0,
    ) -> PodSet:
        """`least` is the minimum that slices must divide, where one is stated."""
        if rule and rule.slices:
            if children:
                raise InvalidValueError("its slices of consecutive ranks conflict with its other sub-groups or rules")
            if least % rule.slices[0].size:
                raise InvalidValueError(f"its minimum of {least} is no multiple of {rule.slices[0].size}")
            children = self._slices(name, pods, rule, least)
        members = _live(pods)
        return PodSet(
            name,
            members,
            [pod for pod in members if pod.ref.uid in self._queued],
            [self._rows[pod.ref.uid] for pod in members if pod.ref.uid in self._rows],
            self._hierarchy(rule) or inherited,
            self._hierarchies.required_by(rule) if rule else None,
            list(children),
        )

    def _slices(self, name: str, pods: list[Pod], rule: TopologyRule, least: int) -> list[PodSet]:
        cut = rule.slices[0]
        inner = msgspec.structs.replace(rule, required=True, levels=(cut.level,), slices=rule.slices[1:])
        required = self._hierarchies.required_by(inner)
        assert required is not None
        where = {uid: int(required.level.ids[self._rows[uid]]) for pod in pods if (uid := pod.ref.uid) in self._rows}
        return [
            self._sub_group("slice", f"from {alike[0].ref.name}", name, alike, inner, cut.size)
            for alike in slices_of(pods, cut.size, where, least)
        ]

    def _sub_group(
        self, kind: str, label: str, parent: str, pods: list[Pod], rule: TopologyRule | None, size: int
    ) -> PodSet:
        made = self._set(f"{kind} {label} of the {parent}", pods, rule)
        return replace(made, size=size, label=label, succeeded=[pod for pod in pods if pod.finished])

    def _by_kueue_rule(self, pods: list[Pod]) -> dict[TopologyRule, list[Pod]]:
        by_rule: dict[TopologyRule, list[Pod]] = {}
        for pod in pods if Waiver.NETWORK_TOPOLOGY not in self._waivers else ():
            if pod.topology and pod.topology.api is HierarchyApi.KUEUE and not pod.topology.problem:
                by_rule.setdefault(pod.topology, []).append(pod)
        return by_rule

    def _agreed(self, api: HierarchyApi, rules: list[TopologyRule | None]) -> TopologyRule | None:
        """The one rule of that project among these."""
        distinct = list(dict.fromkeys(each for each in rules if each and each.api is api and not each.problem))
        if len(distinct) > 1 and Waiver.NETWORK_TOPOLOGY not in self._waivers:
            raise _conflict(*distinct[:2])
        return self._usable(distinct[0]) if distinct else None

    def _usable(self, rule: TopologyRule | None) -> TopologyRule | None:
        if rule is None or Waiver.NETWORK_TOPOLOGY in self._waivers:
            return None
        if rule.problem:
            raise InvalidValueError(rule.problem)
        return rule

    def _hierarchy(self, rule: TopologyRule | None) -> Hierarchy | None:
        return self._hierarchies.of(rule) if rule else None


def sub_group_of(pod: Pod, policies: Sequence[SubGroupPolicy]) -> tuple[int, tuple[str, ...]] | None:
    """The index of the first policy that selects the pod, and the pod's values of its label keys."""
    for at, policy in enumerate(policies):
        values = tuple([pod.labels.get(key, "") for key in policy.label_keys])
        if all(values) and selects(policy.selector, pod.labels):
            return at, values
    return None


def _counted(pods: list[Pod]) -> list[Pod]:
    """In rank order, the pods that are not leaving, and those that have succeeded, which still fill their places."""
    return in_rank_order(pod for pod in pods if not (pod.terminating or pod.finished) or counts_toward_minimum(pod))


def _live(pods: list[Pod]) -> list[Pod]:
    return [pod for pod in pods if not pod.finished]


def _conflict(*rules: TopologyRule) -> InvalidValueError:
    def describe(rule: TopologyRule) -> str:
        level = ", ".join(rule.levels) if rule.tier is None else f"tier {rule.tier}"
        multiples = "".join(f" in multiples of {each.size}" for each in rule.slices)
        return f"{rule.api.name.title()}'s {'required' if rule.required else 'preferred'} {level}".strip() + multiples

    return InvalidValueError(f"it has conflicting network topology rules: {' and '.join(map(describe, rules))}")
