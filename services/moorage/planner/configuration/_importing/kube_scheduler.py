"""Carries over a KubeSchedulerConfiguration, also one with the plugins of Koordinator or scheduler-plugins."""

from typing import Any, Literal

from msgspec import field

from moorage.kube.wire.meta import Wire
from moorage.planner.configuration._importing.result import Imported, Weight, read
from moorage.planner.configuration.errors import ConfigError
from moorage.planner.configuration.names import USUAL_LEASES

KIND = "KubeSchedulerConfiguration"

_SCORES = {
    "TaintToleration": "taints",
    "NodeAffinity": "node-affinity",
    "PodTopologySpread": "spread",
    "InterPodAffinity": "pod-affinity",
    "NodeResourcesFit": "resources",
    "NodeResourcesBalancedAllocation": "balanced-allocation",
    "ImageLocality": "image-locality",
}
"""The plugins that score by default, with Moorage's names for them. Their default weights are the same in both."""
_OTHER_SCORES = {
    "NodeResourcesFitPlus": "resources",
    "NodeNUMAResource": "numa",
    "ScarceResourceAvoidance": "scarce-resource-avoidance",
}
_BUILT_IN = {
    *_SCORES,
    *("SchedulingGates", "PrioritySort", "NodeUnschedulable", "NodeName", "NodePorts", "NodeDeclaredFeatures"),
    *("VolumeRestrictions", "NodeVolumeLimits", "VolumeBinding", "VolumeZone", "DynamicResources", "GangScheduling"),
    *("DefaultPreemption", "DefaultBinder", "DefaultPreBind", "Coscheduling", "CapacityScheduling", "ElasticQuota"),
    *("NodeResourceTopologyMatch", "Reservation", *_OTHER_SCORES),
}
"""The plugins whose work Moorage does."""
_HARMLESS = {
    "DeviceShare": "pods that ask for its devices stay Pending; use claims",
    "SchedulingHint": "it only narrows the search",
}
_ONLY_PREFER = ("queueSort", "preScore", "score", "postFilter", "postBind")
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class _Plugin(Wire):
    name: str
    weight: int = 0


class _PluginSet(Wire):
    enabled: list[_Plugin] = []
    disabled: list[_Plugin] = []

    def leaves_on(self, name: str, was_on: bool) -> bool:
        is_off = any(each.name in (name, "*") for each in self.disabled)
        return any(each.name == name for each in self.enabled) or (was_on and not is_off)


class _PluginConfig(Wire):
    name: str
    args: dict[str, Any] = {}


class _Profile(Wire, forbid_unknown_fields=True):
    scheduler_name: str = "default-scheduler"
    percentage_of_nodes_to_score: int = 0
    plugins: dict[str, _PluginSet] = {}
    plugin_config: list[_PluginConfig] = []

    def runs(self, name: str, point: str) -> bool:
        """Whether a plugin that is on by default runs at the extension point."""
        everywhere = self.plugins.get("multiPoint", _PluginSet()).leaves_on(name, was_on=True)
        return self.plugins.get(point, _PluginSet()).leaves_on(name, everywhere)


class _Election(Wire):
    leader_elect: bool = True
    resource_name: str = "kube-scheduler"
    resource_namespace: str = "kube-system"


class _Extender(Wire):
    filter_verb: str = ""
    bind_verb: str = ""


class _Configuration(Wire):
    leader_election: _Election | None = None
    profiles: list[_Profile] = []
    extenders: list[_Extender] = []


class _Resource(Wire):
    name: str
    weight: Weight = 0


class _Ratio(Wire):
    shape: list[dict[str, int]] = []


class _Scoring(Wire):
    type: Literal["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"] = "LeastAllocated"
    resources: list[_Resource] = []
    requested_to_capacity_ratio: _Ratio = field(default_factory=_Ratio)


class _ByResource(Wire):
    type: Literal["LeastAllocated", "MostAllocated"] = "LeastAllocated"
    weight: Weight = 1


class _Spread(Wire):
    when_unsatisfiable: str = "DoNotSchedule"


_USUAL_RESOURCES = [_Resource("cpu"), _Resource("memory")]


def carry_over(document: dict[str, Any]) -> Imported:
    wire: _Configuration = read(document, _Configuration)
    imported, profiles = Imported(), wire.profiles or [_Profile()]
    imported.set("schedulerNames", to=[each.scheduler_name for each in profiles])
    if (election := wire.leader_election) and election.leader_elect:
        lease = f"{election.resource_namespace}/{election.resource_name}"
        for name in (each.scheduler_name for each in profiles if USUAL_LEASES.get(each.scheduler_name) != (lease,)):
            imported.set("schedulerLeases", name, to=[lease])
    for key in sorted(document.keys() - {"apiVersion", "kind", "leaderElection", "profiles", "extenders"}):
        imported.leave_out(key, "Moorage has no such setting")
    for at, extender in enumerate(wire.extenders):
        decides = bool(extender.filter_verb or extender.bind_verb)
        imported.leave_out(f"extenders[{at}]", "Moorage calls no extenders", is_hard_rule=decides)
    settings = [_carry_over_profile(each, f"profiles[{at}]", imported) for at, each in enumerate(profiles)]
    imported.config |= settings[0]
    for at in (at for at, each in enumerate(settings) if each != settings[0]):
        imported.leave_out(f"profiles[{at}]", "all names share the scores and the preemption of the first profile")
    return imported


def _carry_over_profile(profile: _Profile, where: str, imported: Imported) -> dict[str, Any]:
    """Adds the profile's hard rules and omissions to `imported`, and returns the settings that all names must share."""
    shared = Imported(left_out=imported.left_out)
    if profile.percentage_of_nodes_to_score:
        imported.leave_out(f"{where}.percentageOfNodesToScore", "every node is scored")
    _list_other_plugins(profile, where, imported)
    shared.set("strategies", "balanced", to=[each.name for each in _USUAL_RESOURCES])
    for theirs, ours in _SCORES.items():
        if not profile.runs(theirs, "score"):
            shared.set("plugins", ours, "weight", to=0)
    for point in ("multiPoint", "score"):
        for at, each in enumerate(profile.plugins.get(point, _PluginSet()).enabled):
            path = f"{where}.plugins.{point}.enabled[{at}].weight"
            if (name := (_SCORES | _OTHER_SCORES).get(each.name)) and profile.runs(each.name, "score"):
                shared.set("plugins", name, "weight", to=read(each.weight or 1, Weight, path))
            elif each.weight and each.name in _BUILT_IN and not name:
                imported.leave_out(path, f"what {each.name} prefers has Moorage's own weight")
    points = (profile.plugins.get(point, _PluginSet()) for point in ("multiPoint", "postFilter"))
    by_quota = {each.name for point in points for each in point.enabled} & {"CapacityScheduling", "ElasticQuota"}
    if not any(profile.runs(name, "postFilter") for name in ("DefaultPreemption", *by_quota)):
        shared.set("preemption", to=False)
    for at, config in enumerate(profile.plugin_config):
        for key in (key for key in config.args if key not in ("apiVersion", "kind")):
            path = f"{where}.pluginConfig[{at}].args.{key}"
            if (config.name, key) == ("NodeAffinity", "addedAffinity"):
                _add_affinity(config.args[key], path, profile.scheduler_name, imported)
            else:
                _carry_over_argument(config.name, key, config.args[key], path, shared)
    return shared.config


def _list_other_plugins(profile: _Profile, where: str, imported: Imported) -> None:
    points: dict[str, list[str]] = {}
    for point, plugins in profile.plugins.items():
        for each in (each for each in plugins.enabled if each.name not in _BUILT_IN):
            points.setdefault(each.name, []).append(point)
        if point in ("filter", "multiPoint"):
            for each in (each for each in plugins.disabled if each.name not in ("ImageLocality", "DefaultPreemption")):
                if each.name != "NodeResourcesBalancedAllocation" and not profile.runs(each.name, "filter"):
                    imported.leave_out(f"{where}.plugins.{point}.disabled", f"the hard rules of {each.name} stay on")
    for name, own in points.items():
        deciding = [point for point in own if point not in _ONLY_PREFER and name not in _HARMLESS]
        why = f"Moorage has no plugin like {name}" + (f"; {_HARMLESS[name]}" if name in _HARMLESS else "")
        imported.leave_out(f"{where}.plugins.{(deciding or own)[0]}.enabled", why, is_hard_rule=bool(deciding))


def _add_affinity(value: Any, path: str, scheduler: str, imported: Imported) -> None:
    affinity: dict[str, Any] = read(value, dict[str, Any], path)
    for key in sorted(affinity.keys() - {_REQUIRED}):
        if not key.startswith("preferred"):
            raise ConfigError(f"{path}.{key} is not a known key")
        imported.leave_out(f"{path}.{key}", "only the required terms are added")
    if _REQUIRED in affinity:
        required: dict[str, Any] = read(
            affinity[_REQUIRED], dict[Literal["nodeSelectorTerms"], Any], f"{path}.{_REQUIRED}"
        )
        imported.set("addedAffinity", scheduler, to=required.get("nodeSelectorTerms", []))


def _carry_over_argument(plugin: str, key: str, value: Any, path: str, shared: Imported) -> None:
    match plugin, key:
        case "NodeResourcesFit", "scoringStrategy":
            scoring: _Scoring = read(value, _Scoring, path)
            by_shape = {"strategy": scoring.type, "shape": scoring.requested_to_capacity_ratio.shape}
            strategy = by_shape if scoring.type == "RequestedToCapacityRatio" else {"strategy": scoring.type}
            resources = scoring.resources or _USUAL_RESOURCES
            shared.score_resources({each.name: strategy | {"weight": each.weight or 1} for each in resources})
        case "NodeResourcesFitPlus", "resources":
            by_name: dict[str, _ByResource] = read(value, dict[str, _ByResource], path)
            shared.score_resources({name: {"strategy": e.type, "weight": e.weight} for name, e in by_name.items()})
        case "NodeResourcesBalancedAllocation", "resources":
            balanced: list[_Resource] = read(value, list[_Resource], path)
            shared.set("strategies", "balanced", to=[each.name for each in balanced or _USUAL_RESOURCES])
        case "NodeNUMAResource", "numaScoringStrategy":
            numa: _ByResource = read(value, _ByResource, path)
            shared.set("strategies", "numa", to=numa.type)
        case "Coscheduling", "defaultTimeout":
            shared.set("timeouts", "gang", to=value)
        case "Coscheduling", "permitWaitingTimeSeconds":
            shared.set("timeouts", "gang", to=f"{value}s")
        case "PodTopologySpread", "defaultConstraints":
            spreads: list[_Spread] = read(value, list[_Spread], path)
            is_hard = any(each.when_unsatisfiable == "DoNotSchedule" for each in spreads)
            shared.leave_out(path, "replicas are spread by host and zone, as a preference", is_hard_rule=is_hard)
        case _:
            shared.leave_out(path, f"Moorage has no such setting for {plugin}")
