"""Carries over the configuration of Volcano's scheduler."""

from typing import Any, Literal

from moorage.kube.wire.meta import Wire
from moorage.planner.configuration._importing.result import Imported, Weight, read

_ACTIONS = ("enqueue", "allocate", "backfill", "preempt", "reclaim")
_WEIGHTS = {
    "nodeaffinity.weight": "node-affinity",
    "podaffinity.weight": "pod-affinity",
    "tainttoleration.weight": "taints",
    "imagelocality.weight": "image-locality",
    "podtopologyspread.weight": "spread",
    "balancedresource.weight": "balanced-allocation",
}
_BUILT_IN = (
    *("priority", "gang", "conformance", "predicates", "proportion", "capacity", "pdb", "cdp", "numa-aware"),
    *("network-topology-aware", "nodeorder", "binpack", "resource-strategy-fit"),
)
"""The plugins whose work Moorage does."""
_HARMLESS = {
    "drf": "queues share by dominant resource, and the jobs of one queue go by priority and age",
    "overcommit": "a PodGroup is admitted only within the cluster's capacity",
    "resourcequota": "the API server applies a ResourceQuota when pods are created",
    "deviceshare": "pods that ask for a share of a GPU stay Pending; use claims",
    "sla": "room is kept for the first job in the queue after timeouts.starvation",
    "task-topology": "use pod affinity",
    "rescheduling": "only pods that opt in are moved",
}
"""The plugins without a counterpart whose loss puts no pod where it must not go."""
_PARTLY_THERE = {"nodegroup": "a queue's own affinity is obeyed, but a queue without any may use every node"}


class _Tier(Wire):
    plugins: list[dict[str, Any]] = []


class _Plugin(Wire):
    name: str
    arguments: dict[str, Any] = {}


class _Configuration(Wire):
    actions: str = ""
    tiers: list[_Tier] = []


class _ByResource(Wire):
    type: Literal["LeastAllocated", "MostAllocated"] = "LeastAllocated"
    weight: Weight = 1


class _Switch(Wire):
    enable: bool = False


class _Arguments:
    """A plugin's arguments. Those that are never taken have no counterpart."""

    def __init__(self, where: str, values: dict[str, Any]) -> None:
        self.where, self.left = f"{where}.arguments", dict(values)

    def take(self, key: str, kind: Any, default: Any) -> Any:
        return read(self.left.pop(key), kind, f"{self.where}.{key}") if key in self.left else default


def carry_over(document: dict[str, Any]) -> Imported:
    wire: _Configuration = read(document, _Configuration)
    imported, plugins = Imported({"schedulerNames": ["volcano"]}), dict[str, _Arguments]()
    for key in sorted(document.keys() - {"actions", "tiers"}):
        imported.leave_out(key, "Moorage has no such setting")
    for number, tier in enumerate(wire.tiers):
        for at, fields in enumerate(tier.plugins):
            plugin: _Plugin = read(fields, _Plugin, where := f"tiers[{number}].plugins[{at}]")
            if plugin.name in _BUILT_IN:
                plugins[plugin.name] = _Arguments(where, plugin.arguments)
                for key in sorted(fields.keys() - {"name", "arguments"}):
                    imported.leave_out(f"{where}.{key}", f"no part of {plugin.name} can be switched by itself")
            else:
                why = f"Moorage has no plugin like {plugin.name}"
                why += f"; {note}" if (note := (_HARMLESS | _PARTLY_THERE).get(plugin.name)) else ""
                imported.leave_out(where, why, is_hard_rule=plugin.name not in _HARMLESS)
    _carry_over_actions(wire.actions.replace(",", " ").split(), "capacity" in plugins, imported)
    _carry_over_scores(plugins, imported)
    for name, arguments in plugins.items():
        for key in list(arguments.left):
            is_hard = key == "predicate.ProportionalEnable" and arguments.take(key, bool, False)
            imported.leave_out(
                f"{arguments.where}.{key}", f"Moorage has no such setting for {name}", is_hard_rule=is_hard
            )
    return imported


def _carry_over_actions(actions: list[str], by_capacity: bool, imported: Imported) -> None:
    for action in (each for each in actions if each not in _ACTIONS):
        imported.leave_out("actions", f"Moorage has no action like {action}")
    if "reclaim" in actions:
        imported.set("queues", "reclaim", to="deserved" if by_capacity else "fair")
    else:
        imported.set("queues", "reclaim", to="never")
    if "preempt" not in actions:
        imported.set("preemption", to="reclaim" in actions)
        if "reclaim" in actions:
            imported.leave_out("actions", "Moorage cannot reclaim without also preempting by priority")


def _carry_over_scores(plugins: dict[str, _Arguments], imported: Imported) -> None:
    """Volcano adds up several plugins' scores for resources. Moorage has one, which the heaviest of them sets."""
    rivals: list[tuple[int, str, dict[str, dict[str, Any]]]] = []
    if nodeorder := plugins.get("nodeorder"):
        imported.set("strategies", "balanced", to=["cpu", "memory"])
        for key in filter(nodeorder.left.__contains__, _WEIGHTS):
            imported.set("plugins", _WEIGHTS[key], "weight", to=nodeorder.take(key, Weight, 0))
        for key, strategy, usual in (("leastrequested", "LeastAllocated", 1), ("mostrequested", "MostAllocated", 0)):
            settings = {name: {"strategy": strategy, "weight": 1} for name in ("cpu", "memory")}
            rivals.append((nodeorder.take(f"{key}.weight", Weight, usual), f"nodeorder's {key}", settings))
    if binpack := plugins.get("binpack"):
        others = binpack.take("binpack.resources", str, "").replace(",", " ").split()
        keys = {"cpu": "binpack.cpu", "memory": "binpack.memory"} | {n: f"binpack.resources.{n}" for n in others}
        settings = {n: {"strategy": "MostAllocated", "weight": binpack.take(key, Weight, 1)} for n, key in keys.items()}
        rivals.append((binpack.take("binpack.weight", Weight, 1), "binpack", settings))
    if fit := plugins.get("resource-strategy-fit"):
        by_name = fit.take("resources", dict[str, _ByResource], {}) or dict.fromkeys(("cpu", "memory"), _ByResource())
        settings = {n: {"strategy": each.type, "weight": each.weight} for n, each in by_name.items() if "*" not in n}
        for name in sorted(by_name.keys() - settings.keys()):
            imported.leave_out(f"{fit.where}.resources.{name}", "a resource must be named in full")
        rivals.append((fit.take("resourceStrategyFitWeight", Weight, 10), "resource-strategy-fit", settings))
        if fit.take("proportional", _Switch, _Switch()).enable:
            imported.leave_out(f"{fit.where}.proportional", "no CPUs are kept free for GPUs", is_hard_rule=True)
    if rivals := sorted((each for each in rivals if each[0]), key=lambda each: -each[0]):
        weight, winner, settings = rivals[0]
        imported.set("plugins", "resources", "weight", to=weight)
        imported.score_resources(settings)
        for _, name, _ in rivals[1:]:
            imported.leave_out("tiers", f"resources are scored as {winner} does, and not also as {name} does")
