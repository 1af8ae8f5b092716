"""The labels and annotations that give a pod its network class and limits, and a node its bandwidth."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from ipaddress import ip_address
from typing import Any

from moorage.kube.wire.koordinator import QOS_CLASS
from moorage.kube.wire.meta import Metadata, annotation
from moorage.model.network import BitsPerSecond, Direction, Level, Limits, PodNetwork
from moorage.model.quantities import parse_amount
from moorage.model.values import InvalidValueError, quote

NODE_BANDWIDTH = "node.koordinator.sh/network-bandwidth"
POD_LIMITS = "koordinator.sh/networkQOS"

_LEVELS = {"SYSTEM": Level.SYSTEM, "LSE": Level.LS, "LSR": Level.LS, "LS": Level.LS, "BE": Level.BE}
_UNLABELLED = {"Guaranteed": Level.LS, "Burstable": Level.LS, "BestEffort": Level.BE}


def parse_pod_network(meta: Metadata, kubernetes_qos: str, addresses: Iterable[str], on_host: bool) -> PodNetwork:
    label, problems = meta.labels.get(QOS_CLASS, ""), []
    level = _LEVELS.get(label, _UNLABELLED.get(kubernetes_qos, Level.SYSTEM))
    if label and label not in _LEVELS:
        problems.append(
            f"label {QOS_CLASS} is {quote(label)}, so the class is {level.name}; allowed values: {', '.join(_LEVELS)}"
        )
    try:
        limits = _limits(meta)
    except InvalidValueError as error:
        limits = None
        problems.append(f"{error}. The last good limits stay in force")
    return PodNetwork(level, () if on_host else tuple(_normalised(addresses)), on_host, limits, ". ".join(problems))


def parse_node_bandwidth(meta: Metadata) -> BitsPerSecond | None:
    text = meta.annotations.get(NODE_BANDWIDTH)
    return parse_total(f"annotation {NODE_BANDWIDTH}", text) if text else None


def parse_total(where: str, value: object) -> BitsPerSecond:
    """Parses a node's total bandwidth.

    Less than 1M is refused: a number meant as Mbit/s would all but cut the node off.
    """
    return parse_rate(where, str(value) if type(value) in (int, float) else value, least="1M")


def parse_rate(where: str, value: object, least: str = "0") -> BitsPerSecond:
    if isinstance(value, str):
        with suppress(InvalidValueError):
            rate = parse_amount(where, value.strip())
            if not rate or parse_amount(where, least) <= rate <= 10**15:
                return rate
    raise InvalidValueError(
        f'{where} is {quote(value)}; write bit/s as a quantity from "{least}" to "1P", such as "500M"'
    )


def folded(document: dict[str, Any]) -> dict[str, Any]:
    """A JSON object as Go would read it: keys in lower case, since they match in any case, and nulls left out."""
    return {key.lower(): value for key, value in document.items() if value is not None}


def _limits(meta: Metadata) -> Limits:
    own = folded(annotation(meta, POD_LIMITS, dict[str, Any]) or {})

    def limit(direction: Direction) -> BitsPerSecond:
        if (value := own.get(f"{direction}limit", "")) != "":
            return parse_rate(f"{direction}Limit in annotation {POD_LIMITS}", value, least="1k")
        key = f"kubernetes.io/{direction}-bandwidth"
        return parse_rate(f"annotation {key}", text, least="1k") if (text := meta.annotations.get(key)) else 0

    return Limits(limit(Direction.INGRESS), limit(Direction.EGRESS))


def _normalised(addresses: Iterable[str]) -> Iterator[str]:
    for each in addresses:
        with suppress(ValueError):
            yield str(ip_address(each))
