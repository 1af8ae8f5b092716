"""Describes one node: in brief for the totals, and in full for a page of nodes."""

from collections import Counter
from collections.abc import Collection

from moorage.auditor.picture import shapes
from moorage.auditor.picture.holdings import Holdings
from moorage.auditor.picture.shapes import Load, Use
from moorage.model._gpus import is_gpu_resource
from moorage.model.cpusets import format_cpus, members, parse_cpus, union
from moorage.model.nodes import Node, Topology
from moorage.model.pods import Pod
from moorage.model.policies import Policy
from moorage.model.quantities import CPU, MEMORY
from moorage.numa.machine import Machine
from moorage.numa.occupancy import occupancy_of


def machine_of(holdings: Holdings, name: str) -> Machine:
    node = holdings.nodes.get(name)
    return Machine.of(holdings.topologies.get(name) or Topology(name), node.reserved_cpus if node else "")


def load_of(holdings: Holdings, name: str, machine: Machine) -> Load:
    allocatable, pods, devices = holdings.nodes[name].allocatable, holdings.pods_on(name), device_uses(holdings, name)
    pinnable = machine.cpus & ~machine.reserved
    pinned = union(parse_cpus(pod.allocation.cpus) for pod in pods) & pinnable
    return Load(
        Use(sum(pod.requests.get(CPU, 0) for pod in pods), allocatable.get(CPU, 0)),
        Use(sum(pod.requests.get(MEMORY, 0) for pod in pods), allocatable.get(MEMORY, 0)),
        Use(pinned.bit_count(), pinnable.bit_count()),
        Use(sum(each.used for each in devices), sum(each.total for each in devices)),
    )


def device_uses(holdings: Holdings, name: str) -> list[Use]:
    """The use of each DRA driver's devices and of the device plugins' GPUs, so that many NICs hide no full GPUs."""
    used, total = Counter[str](), Counter[str]()
    for unit, claims in holdings.devices_on(name):
        used[unit.pool.id[0]] += bool(claims)
        total[unit.pool.id[0]] += 1
    return [
        _plugin_gpus(holdings.nodes[name], holdings.pods_on(name)),
        *(Use(used[each], total[each]) for each in total),
    ]


def is_marked(node: Node) -> bool:
    """Whether something about the node itself keeps pods off it."""
    return bool(
        node.not_ready or node.cordoned or node.problem or any(e.effect != "PreferNoSchedule" for e in node.taints)
    )


def _plugin_gpus(node: Node, pods: Collection[Pod]) -> Use:
    totals = {name: total for name, total in node.allocatable.items() if is_gpu_resource(name)}
    pods = [pod for pod in pods if not pod.extended_claim]
    return Use(sum(pod.requests.get(name, 0) for name in totals for pod in pods), sum(totals.values()))


def describe(holdings: Holdings, name: str, traffic: shapes.Traffic | None) -> shapes.Node:
    node, topology, machine = holdings.nodes[name], holdings.topologies.get(name), machine_of(holdings, name)
    pods = sorted(holdings.pods_on(name), key=lambda pod: (pod.ref.namespace, pod.ref.name))
    devices = [
        shapes.Device(
            name=unit.device.name,
            driver=unit.pool.id[0],
            zone=unit.zone,
            holders=list(dict.fromkeys(uid for claim in claims for uid in claim.reserved_for)),
            claims=[str(claim.ref) for claim in claims],
            taints=[str(taint) for taint in unit.taints],
        )
        for unit, claims in holdings.devices_on(name)
    ]
    return shapes.Node(
        name=name,
        load=load_of(holdings, name, machine),
        cordoned=node.cordoned,
        problem=node.problem or (topology.problem if topology else ""),
        zones=_zones(machine, pods),
        reserved_cpus=list(members(machine.reserved & machine.cpus)),
        pinned={cpu: pod.ref.uid for pod in pods for cpu in members(parse_cpus(pod.allocation.cpus) & machine.cpus)},
        devices=devices,
        pods=[_tenant(pod, node, devices) for pod in pods],
        traffic=traffic,
        gpus=_plugin_gpus(node, pods),
        taints=list(map(str, node.taints)),
        not_ready=node.not_ready,
    )


def _zones(machine: Machine, pods: list[Pod]) -> list[shapes.Zone]:
    occupancy = occupancy_of(machine, ((pod.numa, pod.allocation) for pod in pods))
    zones = []
    for zone, use in zip(machine.zones, occupancy.zones, strict=True):
        total, free = (
            dict(zip(machine.resources, row, strict=True)).get(MEMORY, 0) for row in (zone.capacity, use.free)
        )
        cores = [list(members(core)) for core in zone.cores]
        zones.append(shapes.Zone(zone.id, format_cpus(zone.cpus), cores, Use(total - free, total)))
    return zones


def _tenant(pod: Pod, node: Node, devices: list[shapes.Device]) -> shapes.Tenant:
    return shapes.Tenant(
        uid=pod.ref.uid,
        namespace=pod.ref.namespace,
        name=pod.ref.name,
        created=pod.created,
        policy="" if pod.numa.policy is Policy.NONE else pod.numa.policy,
        zones=[charge.zone for charge in pod.allocation.charges],
        cpus=pod.allocation.cpus,
        devices=[device.name for device in devices if pod.ref.uid in device.holders],
        gang=pod.gang.name if pod.gang else "",
        network_class=pod.network.level.name,
        terminating=pod.terminating,
        gpus=_plugin_gpus(node, [pod]).used,
    )
