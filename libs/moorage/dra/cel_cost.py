"""The most that an expression can cost on any device, known before it runs.

The library counts only loop steps and cannot be interrupted, yet thirty nested `cel.bind`s can double a string
thirty times. A unit here is about one character copied or compared.
"""

from typing import NamedTuple

from moorage.dra.cel_functions import FUNCTIONS
from moorage.dra.cel_tree import Kind, Node
from moorage.model.values import InvalidValueError

BUDGET = 10_000_000
LOOP_BUDGET = 10_000
"""The CEL library's limit on the steps of all loops together."""

_NODE = 25
_ELEMENT = 16
_PYTHON_CALL = 2500
_LONGEST_RANGE = 1_000_000
_LONGEST_QUANTITY = 1100


class Size(NamedTuple):
    """An upper bound on the size of a CEL value."""

    length: int = 0
    item: "Size | None" = None
    key: "Size | None" = None
    """The bound on the keys, if the value may be a map."""
    listed: bool = False
    """Whether the value may be a list."""
    weight: int = 1
    """The cost of visiting the whole value."""


def _text(length: int) -> Size:
    return Size(length, weight=length + 1)


def _container(length: int, item: Size | None, key: Size | None = None, *, listed: bool = False) -> Size:
    item = item or _SCALAR
    return Size(
        length, item, key, listed or key is None, 1 + length * (_ELEMENT + item.weight + (key or _SCALAR).weight)
    )


_SCALAR = Size()
_WORD = _text(64)
"""The size of a name or a string attribute, at the API's limit."""
_DEVICE = _container(4, _container(32, _container(32, _WORD, _WORD), _WORD), _WORD)
_LIST = _container(64, _WORD)
"""The size of an attribute that may be a string or a list.

The API's limit on elements is for all of a device's lists together.
"""


def _with_lists(size: Size) -> Size:
    """The same map, with a `_LIST` in place of each attribute."""
    return size._replace(item=_with_lists(size.item), weight=size.weight + _LIST.weight) if size.item else _LIST


_DEVICE_WITH_LISTS = _with_lists(_DEVICE)

_IN_PYTHON = {function.name.lstrip("@") for function in FUNCTIONS} | {"matches", "find", "findAll", "isCanonical"}
_LOGIC = {"_&&_", "_||_", "!_", "@not_strictly_false", "hasValue", "type"}
_PICKING = {"_[_]", "_[?_]", "first", "last", "min", "max"}
_CHOOSING = {"_?_:_", "dyn", "of", "ofNonZeroValue", "value", "or", "orValue"}
_SEARCHING = {"contains", "indexOf", "lastIndexOf", "split", "replace", "equivalent", "intersects"}
_REORDERING = {"sort", "@sortByAssociatedKeys", "distinct", "reverse", "slice"}
_SHORTENING = {"lowerAscii", "upperAscii", "trim", "substring", "charAt", "find"}
_WRAPPING = {"quantity", "semver", "ip", "cidr", "masked", "add", "sub"}


def check_cost(tree: Node, *, lists: bool = False) -> int:
    """Returns the expression's worst-case cost, and raises if that is too high.

    Set `lists` for a device that has list attributes.
    """
    (estimate := _Estimate()).size(tree, {"device": _DEVICE_WITH_LISTS if lists else _DEVICE}, 1)
    return estimate.cost


class _Estimate:
    def __init__(self) -> None:
        self.cost = 0

    def size(self, node: Node, scope: dict[str, Size], times: int) -> Size:
        self._charge(_NODE * times)
        size = self._loop(node, scope, times) if node.kind is Kind.LOOP else self._plain(node, scope, times)
        if size.weight > BUDGET:
            self._charge(size.weight)
        return size

    def _plain(self, node: Node, scope: dict[str, Size], times: int) -> Size:
        parts = [self.size(part, scope, times) for part in node.parts]
        match node.kind:
            case Kind.CONSTANT:
                return _text(len(node.name or "") + sum(len(content) for _, _, content in node.rest))
            case Kind.NAME:
                return scope.get(node.name or "", _SCALAR)
            case Kind.SELECT:
                return _selected(parts[0], node.name)
            case Kind.LIST:
                return _container(len(parts), _largest(*parts))
            case Kind.ENTRY:
                return _container(1, parts[-1], _text(parts[0].length))
            case Kind.MAP:
                entry = _largest(*parts)
                return _container(len(parts), entry.item, entry.key or _SCALAR)
        result = _result(node, parts)
        self._charge((_work(node.name, parts, result) + _PYTHON_CALL * (node.name in _IN_PYTHON)) * times)
        return result

    def _loop(self, node: Node, scope: dict[str, Size], times: int) -> Size:
        over, initial, condition, step, result = node.parts
        items, start = self.size(over, scope, times), self.size(initial, scope, times)
        accumulator = node.name or ""
        if items.length:
            # Even a loop that stops at once has listed and sorted its keys.
            self._charge(items.length * _ELEMENT * times)
            key, item = items.key or _SCALAR, items.item or _SCALAR
            variables = node.loop_variables
            sizes = [key, item] if len(variables) == 2 else [_largest(items.key, item if items.listed else None)]
            inner = scope | dict(zip(variables, sizes, strict=True)) | {accumulator: start}
            steps = min(times * items.length, LOOP_BUDGET)
            self.size(condition, inner, steps)
            grown = self.size(step, inner, steps)
            if start.item is not None:  # the loop builds a list, by one item a step
                start = _container(min(items.length, LOOP_BUDGET), grown.item)
                self._charge(steps * start.length * _ELEMENT // 4)  # each step copies the list
        return self.size(result, scope | {accumulator: start}, times)

    def _charge(self, cost: int) -> None:
        self.cost += cost
        if self.cost > BUDGET:
            raise InvalidValueError("it could take too long; use fewer nested loops, or shorter lists and strings")


def _result(call: Node, parts: list[Size]) -> Size:
    first = parts[0] if parts else _SCALAR
    match call.name:
        case "_?._":
            return _selected(first, call.parts[1].name)
        case name if name in _PICKING:
            return first.item or first
        case name if name in _CHOOSING:
            return _largest(*parts)
        case name if name in _REORDERING or name in _SHORTENING:
            return first
        case name if name in _WRAPPING:
            return _text(_largest(*parts).length + _LONGEST_QUANTITY)
        case "_+_":
            both, length = _largest(*parts), sum(part.length for part in parts)
            return _container(length, both.item) if both.item else _text(length)
        case "range":
            end = call.parts[-1].integer if call.parts else None
            return _container(_LONGEST_RANGE if end is None else min(end, _LONGEST_RANGE), _SCALAR)
        case "flatten":
            return _container(first.weight // _ELEMENT, _largest(*_levels(first.item)))
        case "split" | "findAll":
            return _container(first.length + 1, first)
        case "replace":
            return _text(first.length + (first.length + 1) * _largest(*parts[2:]).length)
        case "join":
            return _text(first.weight + first.length * _largest(*parts[1:]).length)
        case "format" | "quote" | "string" | "bytes":
            return _text(4 * sum(part.weight for part in parts) + 32)
    return _SCALAR


def _work(function: str | None, parts: list[Size], result: Size) -> int:
    if function in _LOGIC or function in _CHOOSING or not parts:
        return 0
    weights = [part.weight for part in parts]
    match function:
        case "_[_]" | "_[?_]" | "_?._":
            return weights[1]
        case "size":
            return parts[0].length
        case "_==_" | "_!=_":
            return min(weights)
        case "@in":
            return weights[0] * (parts[1].length + 1)
        case "distinct" | "sort" | "@sortByAssociatedKeys":
            return sum(weights) * parts[0].length
        case name if name in _SEARCHING:
            *_, second, heaviest = sorted([_SCALAR, *parts], key=lambda part: part.weight)
            return heaviest.weight * (second.length + 1) + result.weight
    return sum(weights) + result.weight


def _selected(operand: Size, field: str | None) -> Size:
    if (operand is _DEVICE or operand is _DEVICE_WITH_LISTS) and field not in ("attributes", "capacity"):
        return _WORD
    return operand.item or operand


def _largest(*sizes: Size | None) -> Size:
    known = [size for size in sizes if size is not None]
    if len(known) <= 1:
        return known[0] if known else _SCALAR
    length = max(size.length for size in known)
    containers = [size for size in known if size.item is not None]
    if not containers:
        return _text(length)
    item = _largest(*(size.item for size in containers))
    keys = [size.key for size in containers if size.key]
    return _container(length, item, _largest(*keys) if keys else None, listed=any(size.listed for size in containers))


def _levels(size: Size | None) -> list[Size]:
    return [] if size is None else [size, *_levels(size.item)]
