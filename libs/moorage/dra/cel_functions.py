"""The functions that Kubernetes adds to CEL, as a table. The library picks an overload by its arguments' types."""

import itertools
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from moorage.dra import cel_values as values
from moorage.model.quantities import BILLION
from moorage.model.values import InvalidValueError

_CLAUSE = re.compile(r"%(.?)", re.DOTALL)


class Function(NamedTuple):
    """One overload of a CEL function, and the Python that implements it."""

    signature: str
    """The name and parameter types. `MAP.add INT` is a member function, `sign MAP` a global one."""
    body: Callable[..., Any]

    @property
    def is_member(self) -> bool:
        return self.signature[0].isupper()

    @property
    def name(self) -> str:
        head = self.signature.split()[0]
        return head.partition(".")[2] if self.is_member else head

    @property
    def parameters(self) -> list[str]:
        return re.findall(r"\b[A-Z]+\b", self.signature)


def _parses(parse: Callable[..., object]) -> Callable[..., bool]:
    def parses(*arguments: object) -> bool:
        try:
            parse(*arguments)
        except InvalidValueError:
            return False
        return True

    return parses


def _ordered(items: list[Any]) -> list[Any]:
    kinds = {float if type(item) is int else type(item) for item in items}
    if len(kinds) > 1 or kinds & {list, dict, type(None)}:
        raise InvalidValueError("the list's items cannot be compared")
    return items


def _extreme(pick: Callable[[list[Any]], Any], items: list[Any]) -> Any:
    if not items:
        raise InvalidValueError("an empty list has no least or greatest item")
    return pick(_ordered(items))


def _sum(items: list[Any]) -> Any:
    if len({type(item) for item in items}) > 1 or any(
        isinstance(i, bool | str | bytearray | list | dict) for i in items
    ):
        raise InvalidValueError("the list's items cannot be added")
    # Not `sum`, whose rounding depends on the version of Python.
    return list(itertools.accumulate(items))[-1] if items else 0


def _positions(items: list[Any], wanted: Any) -> list[int]:
    same = (i for i, item in enumerate(items) if item == wanted and isinstance(item, bool) == isinstance(wanted, bool))
    return list(same) or [-1]


def _format(template: str, arguments: list[Any]) -> str:
    """CEL's `format()`, limited to the clauses that every version of CEL prints alike."""
    remaining = iter(arguments)

    def fill(clause: re.Match[str]) -> str:
        if clause[1] == "%":
            return "%"
        value = next(remaining, None)
        if (clause[1], type(value)) not in (("s", str), ("s", int), ("s", bool), ("d", int)):
            raise InvalidValueError("Moorage supports format() only with %s or %d for each string, integer or bool")
        return str(value).lower() if isinstance(value, bool) else str(value)

    return _CLAUSE.sub(fill, template)


def _refuse(misuse: str) -> bool:
    raise InvalidValueError(f"a version or a quantity is {misuse}")


def _add(left: values.Wrapped, right: values.Wrapped | int, sign: int = 1) -> values.Wrapped:
    return values.wrap_quantity(values.amount_of(left) + sign * values.amount_of(right))


FUNCTIONS = [
    Function("quantity STRING", values.quantity),
    Function("isQuantity STRING", values.is_quantity),
    Function("sign MAP", lambda q: max(-1, min(values.amount_of(q), 1))),
    Function("MAP.isInteger", values.is_integer),
    Function("MAP.asInteger", values.as_integer),
    Function("MAP.asApproximateFloat", lambda q: values.amount_of(q) / BILLION),
    *(Function(f"MAP.add {kind}", _add) for kind in ("MAP", "INT")),
    *(Function(f"MAP.sub {kind}", lambda q, other: _add(q, other, -1)) for kind in ("MAP", "INT")),
    Function("MAP.compareTo MAP", values.compare),
    Function("MAP.isGreaterThan MAP", lambda left, right: values.compare(left, right) > 0),
    Function("MAP.isLessThan MAP", lambda left, right: values.compare(left, right) < 0),
    *(Function(f"semver {kinds}", values.semver) for kinds in ("STRING", "STRING BOOL")),
    *(Function(f"isSemver {kinds}", _parses(values.semver)) for kinds in ("STRING", "STRING BOOL")),
    Function("MAP.major", lambda version: values.precedence(version)[0]),
    Function("MAP.minor", lambda version: values.precedence(version)[1]),
    Function("MAP.patch", lambda version: values.precedence(version)[2]),
    Function("ip STRING", values.ip),
    Function("isIP STRING", _parses(values.ip)),
    Function("ip.isCanonical STRING", lambda text: str(values.address_of(text)) == text),
    Function("MAP.family", lambda ip: values.address_of(ip).version),
    Function("MAP.isUnspecified", lambda ip: values.address_of(ip).is_unspecified),
    Function("MAP.isLoopback", lambda ip: values.address_of(ip).is_loopback),
    Function("MAP.isLinkLocalUnicast", lambda ip: values.address_of(ip).is_link_local),
    Function("MAP.isLinkLocalMulticast", values.is_link_local_multicast),
    Function("MAP.isGlobalUnicast", values.is_global_unicast),
    Function("cidr STRING", values.cidr),
    Function("isCIDR STRING", _parses(values.cidr)),
    Function("MAP.ip", lambda cidr: values.ip(str(values.prefix_of(cidr).ip))),
    Function("MAP.masked", lambda cidr: values.cidr(str(values.prefix_of(cidr).network))),
    Function("MAP.prefixLength", lambda cidr: values.prefix_of(cidr).network.prefixlen),
    *(
        Function(f"MAP.containsIP {kind}", lambda cidr, ip: values.address_of(ip) in values.prefix_of(cidr).network)
        for kind in ("MAP", "STRING")
    ),
    *(Function(f"MAP.containsCIDR {kind}", values.contains_cidr) for kind in ("MAP", "STRING")),
    Function("LIST.isSorted", lambda items: all(a <= b for a, b in itertools.pairwise(_ordered(items)))),
    Function("LIST.min", lambda items: _extreme(min, items)),
    Function("LIST.max", lambda items: _extreme(max, items)),
    Function("LIST.sum", _sum),
    # For rewritten expressions. An argument of any type comes in a list, since overloads need concrete types.
    Function("@indexOf LIST LIST", lambda items, wanted: _positions(items, *wanted)[0]),
    Function("@lastIndexOf LIST LIST", lambda items, wanted: _positions(items, *wanted)[-1]),
    Function("@refuse STRING", _refuse),
    Function("@string MAP", values.as_string),
    Function("@format STRING LIST", _format),
]
