"""Lists the public names of a source tree, and reads that list back.

A line without indentation names a module. Under it stands one line for each name: `kind name detail`.
In a signature, `=` marks a parameter that has a default.
"""

import ast
import dataclasses
import enum
import importlib
import inspect
import json
from inspect import Parameter
from pathlib import Path
from typing import NamedTuple

import msgspec
import typer.main

RELEASE = Path(__file__).parent / "v0_1_0"
_PROTOCOLS = "iter aiter next anext len bool contains getitem setitem delitem call enter exit aenter aexit"
_SPECIAL_METHODS = {f"__{name}__" for name in _PROTOCOLS.split()}


class Name(NamedTuple):
    module: str
    kind: str
    name: str
    detail: str

    def __str__(self):
        return f"{self.module}:{self.name}"


def read_names(text):
    module = ""
    for line in text.splitlines():
        if line.startswith(" "):
            kind, name, *detail = line.split(maxsplit=2)
            yield Name(module, kind, name, "".join(detail))
        else:
            yield Name(module := line, "module", "", "")


def released_names():
    return list(read_names((RELEASE / "names.txt").read_text()))


def resolve(module, name=""):
    found = importlib.import_module(module)
    for part in name.split(".") if name else ():
        found = getattr(found, part)
    return found


def modules_of(tree):
    """The source file of each module, by its dotted name."""
    return {
        ".".join(path.relative_to(tree / top).with_suffix("").parts).removesuffix(".__init__"): path
        for top in ("libs", "services")
        for path in (tree / top / "moorage").rglob("*.py")
    }


def is_public(dotted):
    return not any(part.startswith("_") for part in dotted.split("."))


def name_lines(tree):
    for module, path in sorted(modules_of(tree).items()):
        if is_public(module):
            loaded = importlib.import_module(module)
            assert Path(loaded.__file__) == path, f"{module} was imported from {loaded.__file__}"
            yield module
            defined = dict(_definitions(ast.parse(path.read_text()).body))
            for name, node in (dict.fromkeys(getattr(loaded, "__all__", ())) | defined).items():
                if is_public(name):
                    yield from (f" {line}".rstrip() for line in _describe(name, getattr(loaded, name), node))


def command_lines(command=None, path="moorage"):
    """Every command, with each spelling of its flags and the position of each argument."""
    command = command or typer.main.get_command(resolve("moorage.cli.main", "app"))
    yield path
    for position, argument in enumerate(each for each in command.params if each.param_type_name == "argument"):
        yield f"{path} argument {position}{' repeats' * (argument.nargs == -1)}{' required' * argument.required}"
    for option in (each for each in command.params if each.param_type_name == "option"):
        for flag in option.opts + option.secondary_opts:
            yield f"{path} {flag}{' VALUE' * (not option.is_flag)}{' required' * option.required}"
        if option.envvar:
            yield f"{path} {option.opts[0]} from {option.envvar}"
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from command_lines(subcommand, f"{path} {name}")


def fields_of(kind):
    """The fields of a struct, named tuple or dataclass in their order, each with its default as text."""
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return {name: _default(kind._field_defaults.get(name, msgspec.NODEFAULT)) for name in kind._fields}
    if issubclass(kind, msgspec.Struct):
        required = [msgspec.NODEFAULT] * (len(kind.__struct_fields__) - len(kind.__struct_defaults__))
        defaults = zip(kind.__struct_fields__, [*required, *kind.__struct_defaults__], strict=True)
        return {name: _default(each.factory() if hasattr(each, "factory") else each) for name, each in defaults}
    if dataclasses.is_dataclass(kind):
        return {field.name: _default(_dataclass_default(field)) for field in dataclasses.fields(kind)}
    return {}


def _dataclass_default(field):
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    return msgspec.NODEFAULT if field.default is dataclasses.MISSING else field.default


def _default(value):
    return "required" if value is msgspec.NODEFAULT else f"= {json.dumps(_plain(value))}"


def _plain(value):
    """A value as JSON that names no class. A record shows the fields that are not at their own defaults."""
    if isinstance(value, enum.Enum):
        return value.value
    if fields := fields_of(type(value)):
        held = {name: getattr(value, name) for name in fields}
        return {name: _plain(each) for name, each in held.items() if _default(each) != fields[name]}
    if isinstance(value, dict):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(each) for each in (value if isinstance(value, list | tuple) else sorted(value))]
    if isinstance(value, bytes | Path | msgspec.Raw):
        return str(value) if isinstance(value, Path) else bytes(value).decode()
    return value if isinstance(value, str | int | float | None) else "<object>"


def _definitions(body):
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name, node
        elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            for target in getattr(node, "targets", None) or [node.target]:
                names = (each for each in ast.walk(target) if isinstance(each, ast.Name))
                yield from ((each.id, node) for each in names if isinstance(each.ctx, ast.Store))


def _describe(name, value, node):
    if isinstance(node, ast.ClassDef):
        yield from _describe_class(name, value, node)
    elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        yield f"def {name} {_signature(value)}"
    else:
        yield f"value {name}"


def _describe_class(name, kind, node):
    own_constructor = any(inspect.isfunction(getattr(kind, each)) for each in ("__init__", "__new__"))
    is_abstract = issubclass(kind, enum.Enum) or getattr(kind, "_is_protocol", False)
    fields = fields_of(kind)
    yield f"class {name} {_signature(kind) if (fields or own_constructor) and not is_abstract else ''}"
    for base in kind.__bases__:
        is_ours = base.__module__.startswith("moorage.") and is_public(base.__name__)
        if is_ours or issubclass(base, BaseException):
            yield f"base {name} {base.__module__}:{base.__name__}"
    for position, (field, default) in enumerate(fields.items()):
        yield f"field {name}.{field} {position} {default}"
    hidden = [base for base in kind.__mro__[1:] if base.__module__.startswith("moorage.") and base.__name__[0] == "_"]
    body = [each for base in reversed(hidden) for each in ast.parse(inspect.getsource(base)).body[0].body] + node.body
    members = dict(_definitions(body))
    for member, definition in members.items():
        if member not in fields and (is_public(member) or member in _SPECIAL_METHODS):
            stored = inspect.getattr_static(kind, member)
            if not isinstance(definition, ast.FunctionDef | ast.AsyncFunctionDef):
                yield f"value {name}.{member}"
            elif isinstance(stored, classmethod | staticmethod):
                yield f"def {name}.{member} {_signature(getattr(kind, member))}"
            elif callable(stored):
                yield f"method {name}.{member} {_signature(stored, skip=1)}"
            else:
                yield f"property {name}.{member}"
    assigned = {
        each.attr
        for constructor in body
        if getattr(constructor, "name", "") in ("__init__", "__post_init__")
        for each in ast.walk(constructor)
        if isinstance(each, ast.Attribute) and isinstance(each.ctx, ast.Store) and ast.unparse(each.value) == "self"
    }
    yield from (f"attribute {name}.{each}" for each in sorted(assigned - {*members, *fields}) if is_public(each))


def _signature(function, skip=0):
    parameters = list(inspect.signature(function).parameters.values())[skip:]
    bare = [Parameter(p.name, p.kind, default=p.empty if p.default is p.empty else ...) for p in parameters]
    return str(inspect.Signature(bare)).replace("=Ellipsis", "=")
