"""Serves the old modules, names and class members that the tables list.

An entry of a table is a name, which may follow `module:` and may be followed by the keyword arguments that were
renamed: `set_pod(tenant=info)`.
"""

import inspect
import re
import sys
import warnings
from collections.abc import Sequence
from enum import Enum
from functools import partial, wraps
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, TypeVar

from moorage._compat import scheduling, services

T = TypeVar("T", bound=type)

_MODULES = scheduling.MODULES | services.MODULES
_NAMES = scheduling.NAMES | services.NAMES
_MEMBERS = scheduling.MEMBERS | services.MEMBERS
_PACKAGES = {module.rpartition(".")[0] for module in _MODULES}
_ENTRY = re.compile(r"(?:(.+):)?([\w.]+)(?:\((.*)\))?")


def keep_old_modules(package: str) -> None:
    """Makes the old import paths work. A package whose modules have moved calls it in its `__init__`."""
    keep_old_names(package)
    if _FINDER not in sys.meta_path:
        sys.meta_path.append(_FINDER)


def keep_old_names(module: str) -> None:
    """Gives a module that is still in its place the names that have left it."""
    vars(sys.modules[module])["__getattr__"] = partial(_old_name, module)


def keep_old_members(kind: T) -> T:
    """A class decorator that adds the methods and attributes that the class had under other names.

    A subclass that overrides a method under its old name overrides it under the new one too.
    """
    renamed_methods = {}
    for old, entry in _MEMBERS[f"{kind.__module__}:{kind.__name__}"].items():
        _, name, keywords = _parse(entry)
        in_place = name == old and keywords
        setattr(kind, old, _with_old_keywords(vars(kind)[old], keywords) if in_place else _OldMember(kind, old, entry))
        if issubclass(kind, Enum):
            kind._member_map_[old] = kind[name]  # for a lookup by name
        elif name != old and inspect.isfunction(vars(kind).get(name)):
            renamed_methods[old] = name

    def keep_old_overrides(subclass: type) -> None:
        for old in renamed_methods.keys() & vars(subclass).keys():
            setattr(subclass, renamed_methods[old], vars(subclass)[old])

    if renamed_methods:
        setattr(kind, "__init_subclass__", classmethod(keep_old_overrides))  # noqa: B010  # mypy refuses an assignment
    return kind


class _OldModules(MetaPathFinder, Loader):
    """The last finder. It makes each old path an empty module whose `__getattr__` finds the real object."""

    def find_spec(self, fullname: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        is_old = fullname in _MODULES or fullname in _PACKAGES
        return ModuleSpec(fullname, self, is_package=fullname in _PACKAGES) if is_old else None

    def exec_module(self, module: ModuleType) -> None:
        keep_old_names(module.__name__)


class _OldMember:
    """Stands for a member under its new name, or for an adapter's function or property."""

    def __init__(self, kind: type, old: str, entry: str) -> None:
        self._kind, self._old = kind, old
        self._module, self._name, self._keywords = _parse(entry)

    def __get__(self, instance: object, owner: type) -> Any:
        _warn(f"{owner.__name__}.{self._old}")
        if self._module:
            return getattr(import_module(self._module), self._name).__get__(instance, owner)
        if inspect.isfunction(method := vars(self._kind).get(self._name)):  # not an override, which may be the caller
            return _with_old_keywords(method.__get__(instance, owner), self._keywords)
        return _with_old_keywords(getattr(owner if instance is None else instance, self._name), self._keywords)

    def __set__(self, instance: object, value: object) -> None:
        if self._module:
            getattr(import_module(self._module), self._name).__set__(instance, value)
        else:
            setattr(instance, self._name, value)


def _old_name(module: str, old: str) -> Any:
    renamed, default_home = _NAMES.get(module, {}), _MODULES.get(module)
    if (submodule := f"{module}.{old}") in _MODULES or submodule in _PACKAGES:
        return import_module(submodule)
    if old == "__all__":  # for `from module import *`
        current = vars(import_module(default_home or module))
        return [name for name in (*current, *renamed) if not name.startswith("_")]
    if old.startswith("_") or not (old in renamed or (default_home and hasattr(import_module(default_home), old))):
        raise AttributeError(f"module {module!r} has no attribute {old!r}")
    home, name, keywords = _parse(renamed.get(old, old))
    _warn(f"{module}.{old}")
    return _with_old_keywords(getattr(import_module(home or default_home or module), name), keywords)


def _parse(entry: str) -> tuple[str, str, dict[str, str]]:
    found = _ENTRY.fullmatch(entry)
    assert found, entry
    return found[1] or "", found[2], dict(re.findall(r"(\w+)=(\w+)", found[3] or ""))


def _with_old_keywords(function: Any, keywords: dict[str, str]) -> Any:
    if not keywords:
        return function

    @wraps(function)
    def translated(*arguments: object, **named: object) -> object:
        if not named:
            return function(*arguments)
        return function(*arguments, **{keywords.get(name, name): value for name, value in named.items()})

    signature, old_names = inspect.signature(function), {new: old for old, new in keywords.items()}
    parameters = [each.replace(name=old_names.get(each.name, each.name)) for each in signature.parameters.values()]
    vars(translated)["__signature__"] = signature.replace(parameters=parameters)
    return translated


def _warn(name: str) -> None:
    message = f"{name} is kept only for programs written against Moorage 0.1.0. New ones use moorage.api"
    warnings.warn(message, DeprecationWarning, stacklevel=3)


_FINDER = _OldModules()
