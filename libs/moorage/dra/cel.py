"""Device selectors: CEL as Kubernetes 1.34 defines it, with the list attributes of 1.36, on Google's runtime.

The API server has checked the types of every stored selector, and the library's checker refuses some that are valid, so
they are not checked again. A selector is parsed, priced (`cel_cost`), rewritten (`cel_rewriting`) and run.
"""

import re
from collections.abc import Hashable
from functools import cache, lru_cache
from typing import Any, NamedTuple

from msgspec.structs import replace

from moorage.dra import cel_tree, cel_values
from moorage.dra.cel_cost import LOOP_BUDGET, check_cost
from moorage.dra.cel_functions import FUNCTIONS, Function
from moorage.dra.cel_patterns import Patterns
from moorage.dra.cel_rewriting import Rewriter
from moorage.model.devices import Attribute, Device, Version, elements
from moorage.model.values import InvalidValueError, shorten

LONGEST = 10 * 1024

_LOOKS_PER_CALL = 4
_COST_PER_LOOK = 1000
_EXTENSIONS = ("optional", "bindings", "strings", "lists", "sets", "two-var-comprehensions")
_VERDICTS_KEPT = 16_384
_PLAIN_READ = re.compile(
    r"""device\.(?:driver|allowMultipleAllocations"""
    r"""|(?:attributes|capacity)\[(['"])[-\w.]*\1\]\.\??(\w+)(?=[.)]|\s+[=!<>&|]|[=!<>&|]|$))"""
)
_STATUS = re.compile(r"^[A-Z_]+: (?:ERROR: <input>:)?| \[[A-Z_]+\]$")
_REWORDED = {
    "Iteration budget exceeded": f"its loops take more than {LOOP_BUDGET} steps",
    "Unimplemented type: 17": "an optional is used where its value is needed",
    "Key not found in map :": "no such key:",
    "No matching overloads found :": "no such overload:",
}


class SelectorError(InvalidValueError):
    """A selector does not compile, or fails on a device, so it neither matches nor rejects it."""


class _Program(NamedTuple):
    compiled: Any = None
    uses_patterns: bool = False
    problem: str = ""
    cost: int = 0
    reads: frozenset[str] | None = None
    """The attributes and capacities that the selector names. None if it may read others too."""


_verdicts: dict[Hashable, bool] = {}


def matches(expression: str, driver: str, device: Device) -> bool:
    """Whether the selector matches the device.

    Devices that differ only in what the selector does not read, such as a serial number, share one evaluation.
    """
    if (names := _compile(expression).reads) is None:
        return _evaluate(expression, driver, device)
    attributes = {k: v for k, v in device.attributes.items() if k.rpartition("/")[2] in names}
    capacity = {k: v for k, v in device.capacity.items() if k.rpartition("/")[2] in names}
    typed = [(k, v, *map(type, elements(v))) for k, v in attributes.items()]
    if (
        key := (expression, driver, device.shareable, *typed, *((k, v.value) for k, v in capacity.items()))
    ) not in _verdicts:
        if len(_verdicts) >= _VERDICTS_KEPT:
            _verdicts.clear()
        _verdicts[key] = _evaluate(expression, driver, replace(device, attributes=attributes, capacity=capacity))
    return _verdicts[key]


def _evaluate(expression: str, driver: str, device: Device) -> bool:
    program = _compile(expression)
    has_lists = any(isinstance(value, tuple) for value in device.attributes.values())
    if problem := program.problem or (has_lists and _problem_with_lists(expression)):
        raise SelectorError(problem)
    try:
        functions = [_bind(f) for f in Patterns(_run_pattern).functions()] if program.uses_patterns else None
        result = _checked(program.compiled.eval(data={"device": _describe(driver, device)}, functions=functions))
        if result.type().name() != "BOOL":
            raise InvalidValueError("its result is not a bool")
    except (RuntimeError, InvalidValueError) as error:
        raise SelectorError(_message(error)) from None
    return bool(result.value())


def looks_for(expression: str) -> int:
    """The rough cost of evaluating the selector once, in the unit of `SearchBudget`."""
    return _LOOKS_PER_CALL + _compile(expression).cost // _COST_PER_LOOK


def _describe(driver: str, device: Device) -> dict[str, object]:
    attributes = {name: _attribute(value) for name, value in device.attributes.items()}
    capacity = {name: cel_values.quantity(capacity.value) for name, capacity in device.capacity.items()}
    return {
        "driver": driver,
        "attributes": _by_domain(driver, attributes),
        "capacity": _by_domain(driver, capacity),
        "allowMultipleAllocations": device.shareable,
    }


def _attribute(value: Attribute) -> object:
    if isinstance(value, tuple):
        return list(map(_attribute, value))
    return cel_values.semver(value.version) if isinstance(value, Version) else value


def _by_domain(driver: str, values: dict[str, Any]) -> dict[str, dict[str, object]]:
    domains: dict[str, dict[str, object]] = {}
    for name, value in values.items():
        domain, _, identifier = name.rpartition("/")
        domains.setdefault(domain or driver, {})[identifier] = value
    return domains


@lru_cache(maxsize=512)
def _compile(expression: str) -> _Program:
    try:
        if len(expression.encode()) > LONGEST:
            raise InvalidValueError(f"it is longer than {LONGEST} bytes")
        tree = _parse(expression)
        rewritten = Rewriter(_template).rewrite(tree)
        cost = check_cost(tree)
        compiled = _environment().deserialize(cel_tree.encode(rewritten))
    except (RuntimeError, ValueError) as error:
        return _Program(problem=f"it does not compile: {_message(error)}")
    return _Program(compiled, "matches" in expression or "find" in expression, cost=cost, reads=_reads(expression))


@lru_cache(maxsize=512)
def _problem_with_lists(expression: str) -> str:
    """Why the selector is too costly on a device with list attributes, if it is.

    This is a separate check, since the higher cost would refuse selectors that are cheap on other devices.
    """
    try:
        check_cost(_parse(expression), lists=True)
    except InvalidValueError as error:
        return f"on a device with list attributes, {error}"
    return ""


def _reads(expression: str) -> frozenset[str] | None:
    """The attributes and capacities that the selector reads, found from its text.

    None unless every mention of `device` is a plain read of one named field.
    """
    plain = _PLAIN_READ.findall(expression)
    return frozenset(name for _, name in plain) if len(plain) == expression.count("device") else None


def _parse(expression: str) -> cel_tree.Node:
    return cel_tree.decode(_environment().compile(expression, disable_check=True).serialize())


_template = lru_cache(maxsize=64)(_parse)


@cache
def _library() -> Any:
    """The CEL library, imported on first use: it takes 15 MiB, and most clusters have no devices."""
    from cel_expr_python import cel

    return cel


@cache
def _environment() -> Any:
    cel = _library()
    overloads: dict[str, list[Any]] = {}
    for function in FUNCTIONS + Patterns(_run_pattern).functions():
        # The regular expression functions are declared without a body, and get one for each evaluation.
        body = {"impl": function.body} if function in FUNCTIONS else {}
        overload = cel.Overload(function.signature, cel.Type.DYN, _types(function), function.is_member, **body)
        overloads.setdefault(function.name, []).append(overload)
    return cel.NewEnv(
        config=_config(*_EXTENSIONS),
        variables={"device": cel.Type.Map(cel.Type.STRING, cel.Type.DYN)},
        functions=[cel.FunctionDecl(name, declared) for name, declared in overloads.items()],
    )


def _config(*extensions: str) -> Any:
    return _library().NewEnvConfigFromYaml("extensions:\n" + "".join(f"- name: {name}\n" for name in extensions))


def _types(function: Function) -> list[Any]:
    return [getattr(_library().Type, parameter) for parameter in function.parameters]


def _bind(function: Function) -> Any:
    return _library().Function(function.name, _types(function), function.is_member, function.body, _library().Type.DYN)


def _run_pattern(expression: str, data: dict[str, str]) -> object:
    return _checked(_pattern_program(expression, *data).eval(data=data)).value()


@cache
def _pattern_program(expression: str, *variables: str) -> Any:
    """Compiles a regex call in an environment of its own, so that selectors cannot reach RE2 without being charged."""
    cel = _library()
    strings = dict.fromkeys(variables, cel.Type.STRING)
    return cel.NewEnv(config=_config("optional", "regex"), variables=strings).compile(expression)


def _checked(result: Any) -> Any:
    if result.type().name() == "ERROR":
        raise InvalidValueError(_message(result.value()))
    return result


def _message(error: object) -> str:
    text = _STATUS.sub("", str(error).partition("\n")[0])
    for theirs, ours in _REWORDED.items():
        text = text.replace(theirs, ours)
    return shorten("".join(character if character.isprintable() else " " for character in text), 160)
