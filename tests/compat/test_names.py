"""Every public name of release 0.1.0 still resolves, and every call that it took still binds."""

import dis
import inspect
from functools import cache

import pytest

from tests.compat.instances import scheduling_instances
from tests.compat.names import RELEASE, Name, command_lines, fields_of, released_names, resolve

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


class Miss(Exception):
    pass


def report(misses):
    if misses:
        pytest.fail("\n".join([f"{len(misses)} promises of 0.1.0 are broken:", *misses]), pytrace=False)


def misses_of(names, check):
    misses = []
    for name in names:
        try:
            check(name)
        except Exception as error:
            misses.append(f"{name.kind} {name}: {error if isinstance(error, Miss) else repr(error)}")
    return misses


@cache
def parse_signature(text):
    return inspect.signature(eval(f"lambda {text[1:-1].replace('=', '=None')}: None"))


def check_calls(text, function, *, takes_self=False):
    """The old calls with the most and the fewest arguments, by position and by keyword."""
    old, new = list(parse_signature(text).parameters.values()), inspect.signature(function)
    first = ["self"] if takes_self else []
    named = [each for each in old if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    kinds = {each.kind for each in old}
    try:
        for given in (named, [each for each in named if each.default is each.empty]):
            for by_keyword in (False, True):
                keywords = {
                    each.name: each.name
                    for each in given
                    if each.kind is each.KEYWORD_ONLY or (by_keyword and each.kind is each.POSITIONAL_OR_KEYWORD)
                }
                positional = [each.name for each in given if each.name not in keywords]
                if given is named and not by_keyword:
                    positional += ["*"] * 9 * (inspect.Parameter.VAR_POSITIONAL in kinds)
                    keywords |= {"any_other": "**"} if inspect.Parameter.VAR_KEYWORD in kinds else {}
                bound = new.bind(*first, *positional, **keywords).arguments
                for receiver, value in bound.items():
                    if value != receiver and value in (
                        each.name for each in given if each.kind != each.POSITIONAL_ONLY
                    ):
                        raise TypeError(f"{value} is taken as {receiver}")
    except TypeError as error:
        raise Miss(f"took {text}, now ({', '.join(new.parameters)}): {error}") from None


@cache
def stored_attributes(kind):
    """Those that a method of the class assigns."""
    methods = [each for base in kind.__mro__ for each in vars(base).values() if inspect.isfunction(each)]
    return {op.argval for each in methods for op in dis.get_instructions(each) if op.opname == "STORE_ATTR"}


def check_name(name):
    owner, _, member = name.name.rpartition(".")
    if name.kind in ("attribute", "property"):
        kind = resolve(name.module, owner)
        if not (hasattr(kind, member) or member in stored_attributes(kind)):
            raise Miss("it is gone")
    elif name.kind == "field":
        fields = fields_of(resolve(name.module, owner))
        now = f"{list(fields).index(member)} {fields[member]}" if member in fields else "gone"
        if now != name.detail and not (name.detail.endswith(" required") and now.split()[0] == name.detail.split()[0]):
            raise Miss(f"its position and default were {name.detail}, now {now}")
    elif name.kind == "base":
        if not issubclass(resolve(name.module, name.name), resolve(*name.detail.split(":"))):
            raise Miss(f"it no longer derives from {name.detail}")
    else:
        found = resolve(name.module, name.name)
        if name.detail:
            check_calls(name.detail, found, takes_self=name.kind == "method")


def is_checked_on_an_instance(name):
    return name.kind == "attribute" and name.module.startswith("moorage.scheduling.")


def test_every_name_resolves_and_takes_its_old_arguments():
    report(misses_of([name for name in released_names() if not is_checked_on_an_instance(name)], check_name))


def test_scheduling_objects_have_their_old_attributes():
    makers = scheduling_instances()

    def check(name):
        owner, member = str(name).rsplit(".", 1)
        getattr(makers[owner](), member)

    report(misses_of(filter(is_checked_on_an_instance, released_names()), check))


def test_every_command_takes_its_old_flags():
    old, new = (RELEASE / "commands.txt").read_text().splitlines(), list(command_lines())
    accepted = {*new, *(line.removesuffix(" required") + " required" for line in new)}
    gone = [f"{line}: it is gone" for line in old if line not in accepted]
    demanded = [line for line in new if line.endswith(" required") and line not in old]
    report(gone + [f"{line}: it is new" for line in demanded if line.split(" -")[0].split(" argument")[0] in old])


@pytest.mark.parametrize(
    "changed",
    [
        lambda b, a=0, *, c=0: None,
        lambda a, b, *, c=0: None,
        lambda a, renamed=0, *, c=0: None,
        lambda a, new=0, b=0, *, c=0: None,
        lambda a, *, b=0, c=0: None,
        lambda a, /, b=0, *, c=0: None,
        lambda a, b=0, *, c=0, new: None,
        lambda a, b=0: None,
    ],
)
def test_a_change_that_breaks_an_old_call_is_noticed(changed):
    check_calls("(a, b=, *, c=)", lambda a=0, b=0, new=0, c=0: None)
    with pytest.raises(Miss):
        check_calls("(a, b=, *, c=)", changed)


def test_each_kind_of_missing_name_is_reported():
    kinds = "class", "def", "method", "value", "property", "attribute", "field"
    names = [Name("moorage.model.pods", kind, "Pod.absent", "") for kind in kinds]
    assert len(misses_of([*names, Name("moorage.absent", "module", "", "")], check_name)) == len(kinds) + 1
