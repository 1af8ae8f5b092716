"""The two files that terway-qos reads. Its rates are bytes per second."""

from collections.abc import Mapping

import msgspec

from moorage.model.desired import DesiredState, NodePod
from moorage.model.network import BitsPerSecond, Direction, Level, NetworkQos, describe_rate
from moorage.netqos.bands import Band, asked_bands

GLOBAL_FILE = "global_bps_config"
PODS_FILE = "pod.json"

_WAYS = {Direction.EGRESS: "tx", Direction.INGRESS: "rx"}
_LEVELS = (Level.LS, Level.BE)
_NET_CLS = "/sys/fs/cgroup/net_cls"
_SLOWEST = 8_000_000
"""The lowest limit that terway-qos obeys. Its token bucket treats any lower rate as no limit."""


def global_config(qos: NetworkQos, total: BitsPerSecond) -> tuple[bytes, list[str]]:
    """The content of `GLOBAL_FILE`, and a note on each setting that terway-qos would not take as it is.

    Without an enabled class, every rate is zero.
    """
    total = total // 8 * 8 if qos.enabled else 0
    bands, notes = {}, []
    for direction in _WAYS:
        bands[direction], more = _accepted_bands(qos, direction, total)
        notes += more
    lines = [(f"hw_{way}_bps_max", total) for way in _WAYS.values()]
    for level in _LEVELS:
        for direction, way in _WAYS.items():
            least, most = bands[direction].get(level, Band(0, 0))
            lines += [(f"offline_l{level:d}_{way}_bps_min", least), (f"offline_l{level:d}_{way}_bps_max", most)]
    return "".join(f"{key} {rate // 8}\n" for key, rate in lines).encode(), notes


def pods_config(desired: DesiredState, cgroups: Mapping[str, str], *, systemd: bool) -> tuple[bytes, list[str]]:
    """The content of `PODS_FILE`, and notes on limits that terway-qos may not obey.

    `cgroups` has the paths that exist, by uid. The other pods are given the path that kubelet will choose.
    """
    entries, notes = {}, []
    for pod in sorted(desired.pods, key=lambda pod: pod.ref.uid):
        entries[pod.ref.uid] = {
            "podName": pod.ref.name,
            "podNamespace": pod.ref.namespace,
            "podUID": pod.ref.uid,
            "prio": int(pod.network.level),
            "cgroupDir": f"{_NET_CLS}/{cgroups.get(pod.ref.uid) or _usual_cgroup(pod, systemd)}",
            "qosConfig": {"ingressBandwidth": pod.limits.ingress // 8, "egressBandwidth": pod.limits.egress // 8},
        }
        if pod.limits and pod.network.on_host:
            notes.append(f"terway-qos does not limit {pod.ref}, which is on the host's network")
        elif any(0 < pod.limits.of(direction) < _SLOWEST for direction in Direction):
            notes.append(f"terway-qos may ignore the limit of {pod.ref}, which is below {describe_rate(_SLOWEST)}")
    return msgspec.json.encode(entries), notes


def _accepted_bands(qos: NetworkQos, direction: Direction, total: BitsPerSecond) -> tuple[dict[Level, Band], list[str]]:
    """The classes' rates, with the ceilings scaled down to fit the total and the guarantees kept whole.

    terway-qos refuses the whole file if the limits add up to more than the total.
    """
    bands, notes = asked_bands(qos, direction, total, total)
    least, most = (sum(band[side] for band in bands.values()) for side in (0, 1))
    if most > total:
        bands = {
            level: Band(low, low + (high - low) * (total - least) // (most - least))
            for level, (low, high) in bands.items()
        }
        scaled = " and ".join(f"{describe_rate(band.ceiling)} for {level.name}" for level, band in bands.items())
        notes.append(
            f"terway-qos needs the {direction} limits to fit the total together, so they are scaled down to {scaled}"
        )
    notes += [
        f"terway-qos may ignore the {direction} limit of {level.name}, which is below {describe_rate(_SLOWEST)}"
        for level, band in bands.items()
        if band.ceiling < _SLOWEST
    ]
    return bands, notes


def _usual_cgroup(pod: NodePod, systemd: bool) -> str:
    tier = [] if pod.kubernetes_qos == "Guaranteed" else [pod.kubernetes_qos.lower()]
    parts = ["kubepods", *tier, f"pod{pod.ref.uid}"]
    if systemd:
        parts = ["-".join(part.replace("-", "_") for part in parts[: n + 1]) + ".slice" for n in range(len(parts))]
    return "/".join(parts)
