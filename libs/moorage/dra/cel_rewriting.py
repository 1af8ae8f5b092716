"""Where the library's CEL is not Kubernetes' CEL, an expression is rewritten into one that means the same there.

Names that start with `@` cannot be written by a user, so nothing here can be captured or called from outside.
"""

import json
from collections.abc import Callable
from enum import Enum, auto
from operator import itemgetter

from moorage.dra.cel_tree import Kind, Node
from moorage.dra.cel_values import KIND
from moorage.model.values import InvalidValueError

_IS_MAP = "type(_a) == type({})"
_IS_WRAPPED = f"{_IS_MAP} && '{KIND}' in _a"

# A and B stand for the operands, and `_` before a name for `@`.
_DOMAIN = "A[?B].orValue({})"
_OPTIONAL_DOMAIN = f"optional.of({_DOMAIN})"
_IF_NOT_WRAPPED = f"{_IS_WRAPPED} ? _refuse('used as a string, a list or a map') :"
_NOT_WRAPPED = f"cel.bind(_a, A, {_IF_NOT_WRAPPED} _a)"
_IN_ORDER = f"cel.bind(_a, A, {_IF_NOT_WRAPPED} {_IS_MAP} ? _a.map(key, key).sort() : _a)"
_EQUAL = f"""cel.bind(_a, A, cel.bind(_b, B,
    {_IS_WRAPPED} && _b != null && (type(_b) != type(_a) || _b[?'{KIND}'] != _a[?'{KIND}'])
    ? _refuse('compared with a value of another type') : _a == _b))"""
_CALLS = {
    ("string", 1): f"cel.bind(_a, A, {_IS_MAP} ? _string(_a) : string(_a))",
    ("format", 2): "_format(A, B)",
    ("matches", 2): "_matches(A, B)",
    ("includes", 2): "cel.bind(_a, A, cel.bind(_b, B, type(_a) == type([]) ? _b in _a : _a == _b))",
    **{
        (name, 2): f"cel.bind(_a, A, cel.bind(_b, B, type(_a) == type([]) ? _{name}(_a, [_b]) : _a.{name}(_b)))"
        for name in ("indexOf", "lastIndexOf")
    },
}

_TYPES = {"bool", "bytes", "double", "int", "list", "map", "null_type", "optional_type", "string", "type", "uint"}
_NAMESPACES = {"google", "ip", "lists", "optional", "sets", "strings"}
_UNSUPPORTED = {"url", "isURL", "validate", "unwrap", "unwrapOpt"}
_DOMAIN_MAPS = ("attributes", "capacity")


class _Origin(Enum):
    OTHER = auto()
    DEVICE = auto()
    DOMAINS = auto()


_Scope = dict[str, _Origin]
_Template = Node | Callable[[tuple[Node, ...]], Node]
"""A tree, or a function that builds one from operands. A branch without operands is built once, and shared."""


class Rewriter:
    def __init__(self, parse: Callable[[str], Node]) -> None:
        self._parse = parse
        self._templates: dict[str, _Template] = {}

    def rewrite(self, tree: Node) -> Node:
        return self._rewrite(tree, {"device": _Origin.DEVICE})

    def _rewrite(self, node: Node, scope: _Scope) -> Node:
        if node.kind is Kind.LOOP:
            return self._loop(node, scope)
        _check_supported(node, scope)
        of_domains = bool(node.parts) and _origin(node.parts[0], scope) is _Origin.DOMAINS
        node = node._replace(parts=tuple(self._rewrite(part, scope) for part in node.parts))
        if node.kind is Kind.CALL:
            return self._call(node, of_domains)
        if node.is_presence_test:
            return self._parse("true") if of_domains else self._guarding(node, 0)
        if node.kind is Kind.SELECT and of_domains:
            return self._fill(_DOMAIN, node.parts[0], self._parse(json.dumps(node.name)))
        return node

    def _call(self, node: Node, of_domains: bool) -> Node:
        match node.name, len(node.parts):
            case "_[_]", _ if of_domains:
                return self._fill(_DOMAIN, *node.parts)
            case "_[?_]" | "_?._", _ if of_domains:
                return self._fill(_OPTIONAL_DOMAIN, *node.parts)
            case "_==_", _ if node.parts[0].kind is not Kind.CONSTANT:
                return self._fill(_EQUAL, *node.parts)
            case "@in", _ if _is_constant_list(node.parts[1]):
                return self._guarding(node, 0)  # Kubernetes looks in a hash set, and cannot hash a version
            case ("size", 1) | ("@in", 2):
                return self._guarding(node, len(node.parts) - 1)
        template = _CALLS.get((node.name or "", len(node.parts)))
        return self._fill(template, *node.parts) if template else node

    def _loop(self, node: Node, scope: _Scope) -> Node:
        over, initial, *rest = node.parts
        inner = scope | dict.fromkeys(node.loop_variables, _Origin.OTHER) | {node.name or "": _origin(initial, scope)}
        parts = [self._rewrite(over, scope), self._rewrite(initial, scope), *(self._rewrite(n, inner) for n in rest)]
        if over.kind is not Kind.LIST:
            # The library's order of keys differs between processes, and with it which error comes first.
            parts[0] = self._fill(_IN_ORDER if len(node.loop_variables) == 1 else _NOT_WRAPPED, parts[0])
        return node._replace(parts=tuple(parts))

    def _guarding(self, node: Node, index: int) -> Node:
        """Wraps one operand in a check, so that a quantity or a version cannot pass for the map that represents it."""
        parts = list(node.parts)
        if parts[index].kind not in (Kind.CONSTANT, Kind.LIST):
            parts[index] = self._fill(_NOT_WRAPPED, parts[index])
        return node._replace(parts=tuple(parts))

    def _fill(self, template: str, *operands: Node) -> Node:
        if template not in self._templates:
            self._templates[template] = _prepare(self._parse(template))
        prepared = self._templates[template]
        return prepared if isinstance(prepared, Node) else prepared(operands)


def _prepare(node: Node) -> _Template:
    if node.kind is Kind.NAME and node.name in ("A", "B"):
        return itemgetter("AB".index(node.name))
    if node.name and node.name[0] == "_" and node.name[1:].isalpha():
        node = node._replace(name="@" + node.name[1:])
    parts = [_prepare(part) for part in node.parts]

    def fill(operands: tuple[Node, ...]) -> Node:
        return node._replace(parts=tuple(part if isinstance(part, Node) else part(operands) for part in parts))

    return fill(()) if all(isinstance(part, Node) for part in parts) else fill


def _origin(node: Node, scope: _Scope) -> _Origin:
    if node.kind is Kind.NAME:
        return scope.get(node.name or "", _Origin.OTHER)
    if node.kind is Kind.SELECT and node.name in _DOMAIN_MAPS and not node.is_presence_test:
        return _Origin.DOMAINS if _origin(node.parts[0], scope) is _Origin.DEVICE else _Origin.OTHER
    return _Origin.OTHER


def _is_constant_list(node: Node) -> bool:
    return node.kind is Kind.LIST and bool(node.parts) and all(part.kind is Kind.CONSTANT for part in node.parts)


def _check_supported(node: Node, scope: _Scope) -> None:
    if node.kind is Kind.CALL and node.name in _UNSUPPORTED:
        raise InvalidValueError(f"Moorage does not support {node.name}()")
    if node.kind is Kind.CALL and node.name == "cel.@mapInsert":
        raise InvalidValueError("Moorage does not support transformMap() or transformMapEntry()")
    if node.kind is Kind.NAME and node.name not in scope and node.name not in _TYPES | _NAMESPACES:
        known = node.name == "format"
        raise InvalidValueError("Moorage does not support named formats" if known else f"{node.name} is not declared")
