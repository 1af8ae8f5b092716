"""Koordinator's `slo-controller-config` and NodeSLO, as far as they concern the network."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from moorage.kube.wire.meta import Object
from moorage.kube.wire.nesting import decoder
from moorage.kube.wire.network import folded, parse_rate, parse_total
from moorage.kube.wire.podspec import LabelSelector
from moorage.model.network import (
    Amount,
    BitsPerSecond,
    ClassQos,
    Direction,
    NetworkQos,
    NodeSlo,
    NodeStrategy,
    SloConfig,
    Strategies,
)
from moorage.model.quantities import BILLION, format_exact
from moorage.model.selectors import Selector
from moorage.model.values import InvalidValueError, quote, shorten

T = TypeVar("T")

SLO_GROUP = "slo.koordinator.sh"
SLO_VERSION = "v1alpha1"

_AMOUNTS = {f"{way}{what}": f"{way}_{what.lower()}" for way in Direction for what in ("Request", "Limit")}
"""The `ClassQos` field for each of Koordinator's keys."""
_TOTAL = "totalNetworkBandwidth"
_TAKES_VALUES = {"In": True, "NotIn": True, "Exists": False, "DoesNotExist": False}


class _Section(NamedTuple):
    """A JSON object that knows its path, for messages."""

    path: str
    fields: dict[str, Any]

    @classmethod
    def of(cls, path: str, value: object) -> "_Section":
        if not isinstance(value, dict | None):
            raise InvalidValueError(f"{path or 'it'} is {quote(value)}, which is not an object")
        return cls(path, folded(value or {}))

    def where(self, key: str) -> str:
        return f"{self.path}.{key}".removeprefix(".")

    def get(self, key: str) -> Any:
        return self.fields.get(key.lower())

    def section(self, key: str) -> "_Section":
        return self.of(self.where(key), self.get(key))

    def typed(self, key: str, kind: type[T], what: str, default: T) -> T:
        if (value := self.get(key)) is None:
            return default
        if not isinstance(value, kind):
            raise InvalidValueError(f"{self.where(key)} is {quote(value)}, which is not {what}")
        return value


class _ConfigMap(Object):
    data: dict[str, str] | None = None


class _NodeSlo(Object):
    spec: Any = None


_decode_config, _decode_slo, _decode_any = decoder(_ConfigMap), decoder(_NodeSlo), decoder(object)


def parse_config(raw: Raw) -> SloConfig:
    wire = _decode_config(raw)
    meta, data = wire.metadata, wire.data or {}
    qos = _strategies(data, "resource-qos-config", NetworkQos(), _overlay_qos)
    return SloConfig(meta.namespace, meta.name, meta.uid, qos, _strategies(data, "system-config", 0, _overlay_total))


def parse_slo(raw: Raw) -> NodeSlo:
    wire = _decode_slo(raw)
    slo = NodeSlo(wire.metadata.name, wire.metadata.resource_version)
    try:
        spec = _Section.of("spec", wire.spec)
        qos = _overlay_qos(NetworkQos(), spec.section("resourceQOSStrategy"))
        return replace(slo, qos=qos, total=_overlay_total(0, spec.section("systemStrategy")))
    except InvalidValueError as error:
        return replace(slo, problem=str(error))


def slo_spec(qos: NetworkQos, total: BitsPerSecond) -> dict[str, Any]:
    """The network fields of a NodeSLO's spec. As a merge patch, they leave all other fields as they are."""

    def of_class(each: ClassQos) -> dict[str, Any]:
        return {"networkQOS": {"enable": each.enable} | {key: getattr(each, name) for key, name in _AMOUNTS.items()}}

    strategy = {"policies": {"netQOSPolicy": qos.policy}, "lsClass": of_class(qos.ls), "beClass": of_class(qos.be)}
    return {"resourceQOSStrategy": strategy, "systemStrategy": {_TOTAL: format_exact(total * BILLION)}}


def _strategies(data: dict[str, str], key: str, default: T, overlay: Callable[[T, _Section], T]) -> Strategies[T]:
    listed, skipped = [], []
    try:
        document = _Section.of("", _decode_any((data.get(key, "").strip() or "{}").encode()))
        cluster = overlay(default, document.section("clusterStrategy"))
        entries: list[object] = document.typed("nodeStrategies", list, "a list", [])
        for number, entry in enumerate(entries):
            strategy = _Section.of(f"nodeStrategies[{number}]", entry)
            value = overlay(cluster, strategy)
            try:
                listed.append(NodeStrategy(_selector(strategy), value))
            except InvalidValueError as error:
                skipped.append(f"{key}: {error}. That strategy is skipped")
    except (InvalidValueError, msgspec.DecodeError) as error:
        return Strategies(problems=(f"{key}: {shorten(str(error), 500)}. Its last good value stays in force",))
    return Strategies((*listed, NodeStrategy((), cluster)), tuple(skipped))


def _selector(strategy: _Section) -> Selector:
    section = strategy.section("nodeSelector")
    if strategy.get("nodeSelector") is None:
        raise InvalidValueError(f"{section.path} is missing; {{}} selects every node")
    labels: dict[str, Any] = section.typed("matchLabels", dict, "an object", {})
    expressions: list[object] = section.typed("matchExpressions", list, "a list", [])
    terms = [_Section.of(section.where("matchExpressions"), each).fields for each in expressions]
    try:
        selector = msgspec.convert({"matchLabels": labels, "matchExpressions": terms}, LabelSelector).selector
    except msgspec.ValidationError as error:
        raise InvalidValueError(f"{section.path}: {error}") from None
    for each in selector:
        if _TAKES_VALUES.get(each.operator) != bool(each.values):
            rule = "In and NotIn take values, and Exists and DoesNotExist take none"
            raise InvalidValueError(f"{section.path} has {quote(str(each))}, but {rule}")
    return selector


def _overlay_total(base: BitsPerSecond, strategy: _Section) -> BitsPerSecond:
    return base if (value := strategy.get(_TOTAL)) is None else parse_total(strategy.where(_TOTAL), value)


def _overlay_qos(base: NetworkQos, strategy: _Section) -> NetworkQos:
    policy = strategy.section("policies").typed("netQOSPolicy", str, "a string", base.policy)
    ls, be = (strategy.section(name).section("networkQOS") for name in ("lsClass", "beClass"))
    qos = NetworkQos(shorten(policy, 63), _overlay_class(base.ls, ls), _overlay_class(base.be, be))
    for key in ("ingressRequest", "egressRequest"):
        asked = [_amount(each, key) for each in (ls, be) if each.get(key) is not None]
        if (percent := sum(amount for amount in asked if isinstance(amount, int))) > 100:
            raise InvalidValueError(f"{ls.where(key)} and {be.where(key)} add up to {percent}%")
    return qos


def _overlay_class(base: ClassQos, section: _Section) -> ClassQos:
    amounts = {name: _amount(section, key) for key, name in _AMOUNTS.items() if section.get(key) is not None}
    return replace(base, enable=section.typed("enable", bool, "true or false", base.enable), **amounts)


def _amount(section: _Section, key: str) -> Amount:
    value = section.get(key)
    if isinstance(value, str) and not value.endswith("%"):
        parse_rate(section.where(key), value)
        return value.strip()
    if re.fullmatch(r"(100|[0-9]{1,2})%?", text := str(value)):
        return int(text.removesuffix("%"))
    rule = 'a whole percentage from 0 to 100, or bit/s as a quantity such as "500M"'
    raise InvalidValueError(f"{section.where(key)} is {quote(value)}; write {rule}")
