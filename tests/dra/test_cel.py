import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from moorage.dra.cel import SelectorError, matches
from moorage.model.devices import Capacity, Device, Version
from tests.support.dra_selectors import ATTRIBUTES, CAPACITY, DRIVER, FAILING, FALSE, TRUE

GPU = Device(
    "gpu-0",
    attributes={
        name if "/" in name else f"{DRIVER}/{name}": Version(value) if kind == "version" else value
        for name, typed in ATTRIBUTES.items()
        for kind, value in typed.items()
    },
    capacity={name: Capacity(capacity["value"]) for name, capacity in CAPACITY.items()},
)
OWN = "device.attributes['DRIVER']"
TOO_COSTLY = "it does not compile: it could take too long; use fewer nested loops, or shorter lists and strings"


def problem(expression, device=GPU):
    with pytest.raises(SelectorError) as caught:
        matches(expression, DRIVER, device)
    return str(caught.value)


def doubled(start, step, times, end):
    binds = "".join(f"cel.bind(x, {step}, " for _ in range(times))
    return f"cel.bind(x, {start}, {binds}{end}{')' * times})"


@pytest.mark.parametrize("expression", TRUE + FALSE, ids=lambda expression: expression[:60])
def test_answers_as_kubernetes_does(expression):
    assert matches(expression, DRIVER, GPU) is (expression in TRUE)


@pytest.mark.parametrize("expression", FAILING)
def test_fails_where_kubernetes_does(expression):
    assert not problem(expression).startswith("it does not compile")


@pytest.mark.parametrize(
    "expression",
    [
        "[3, 1, 3].distinct().sort() == [1, 3] && [[1], [2]].flatten().reverse().slice(0, 1) == [2]",
        "lists.range(3).sortBy(i, -i) == [2, 1, 0] && [1, 2].last().value() == 2",
        f"{OWN}.map(name, name) == ['firmware', 'healthy', 'index', 'model']",
        "cel.bind(device, {'attributes': {'a': 1}}, !has(device.attributes.b))",
        "cel.bind(_a, 1, cel.bind(A, 2, A == _a + 1))",
        "device.attributes.exists(d, device.attributes[d].exists(n, n.matches('^add') && d.contains('example')))",
        " || ".join(f"{OWN}.index == {index}" for index in range(200, 0, -1)),
        "'0a1b2c3d-0000-1111-2222-0123456789ab'.matches('^([0-9a-f]{8})(-[0-9a-f]{4}){3}-[0-9a-f]{12}$')",
        "!'" + "a" * 60 + "!'.matches('^(a+)+$') && '" + "a" * 60 + "'.find('(a*)*b') == ''",
        doubled("1", "x + 1", 20, "x == 21"),
    ],
    ids=lambda expression: expression[:40],
)
def test_holds(expression):
    assert matches(expression, DRIVER, GPU)


LISTED = Device(
    "nic",
    attributes={
        "a.com/zones": (1, 0),
        "a.com/flags": (True,),
        "a.com/models": ("x", "yy"),
        "a.com/versions": (Version("1.0.0"), Version("2.1.0")),
        "a.com/model": "xy",
        "a.com/version": Version("1.0.0"),
    },
)


@pytest.mark.parametrize(
    ("expression", "answer"),
    [
        ("$.zones == [1, 0] && $.zones[0] == 1 && size($.models) == 2 && 0 in $.zones", True),
        ("$.zones.includes(0) && $.models.includes('yy') && $.flags.includes(true)", True),
        ("$.zones.includes(2) || $.models.includes('y') || $.flags.includes(1) || $.zones.includes('1')", False),
        ("$.model.includes('xy') && $.version.includes(semver('1.0.0'))", True),
        ("$.model.includes('x') || $.version.includes('1.0.0') || $.model.includes(1)", False),
        ("$.versions.includes(semver('2.1.0')) && !$.versions.includes(semver('2.0.0'))", True),
        ("$.versions.exists(v, v.isGreaterThan(semver('2.0.0'))) && $.models.all(m, m.matches('^[xy]+$'))", True),
        ("cel.bind(d, device, d.attributes['a.com'].?absent.orValue([]).includes(1))", False),
    ],
)
def test_list_attributes(expression, answer):
    assert matches(expression.replace("$.", "device.attributes['a.com']."), DRIVER, LISTED) is answer


def test_ordinary_selectors_are_not_too_costly_on_a_device_with_lists():
    device = replace(GPU, attributes=GPU.attributes | {f"{DRIVER}/zones": (0, 1)})
    asked = [each for each in TRUE if "size(device.attributes['DRIVER'])" not in each]
    assert [each for each in asked if not matches(f"{OWN}.zones.includes(1) && ({each})", DRIVER, device)] == []


def test_lists_of_ones_and_of_trues_do_not_share_a_verdict():
    devices = [Device("d", attributes={"a.com/x": value}) for value in ((1,), (True,))]
    assert [matches("device.attributes['a.com'].x.includes(1)", DRIVER, each) for each in devices] == [True, False]


def test_the_elements_of_a_list_attribute_are_priced():
    expression = f"device.attributes['a.com'].models.all(m, {doubled('m', 'x + x', 20, 'x != m')})"
    assert problem(expression, LISTED).startswith("on a device with list attributes, it could take too long")


def test_a_shareable_device_says_so():
    assert matches("device.allowMultipleAllocations", DRIVER, Device("nic", shareable=True))


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        (f"{OWN}.absent", 'no such key: "absent"'),
        (f"{OWN}.model", "its result is not a bool"),
        (f"{OWN}.?healthy", "an optional is used where its value is needed"),
        (f"{OWN}.model > 3", "no such overload: _>_(string, int64)"),
        (f"{OWN}.firmware == '2.10.1'", "a version or a quantity is compared with a value of another type"),
        ("semver('1.2').major() == 1", "'1.2' is not a semantic version such as 1.2.3"),
        ("'a'.matches('(')", "invalid regular expression: missing ): ("),
        ("gpu.healthy", "it does not compile: gpu is not declared"),
        ("true &&\n(true", "it does not compile: 2:6: Syntax error: mismatched input <EOF> expecting ')'"),
        ("true" + " " * 10240, "it does not compile: it is longer than 10240 bytes"),
        ("isURL('/a')", "it does not compile: Moorage does not support isURL()"),
        ("format.named('uuid').hasValue()", "it does not compile: Moorage does not support named formats"),
        (
            "{}.transformMap(k, v, v)",
            "it does not compile: Moorage does not support transformMap() or transformMapEntry()",
        ),
        ("'%f'.format([1.0]) == ''", "Moorage supports format() only with %s or %d for each string, integer or bool"),
    ],
    ids=lambda text: text[:40],
)
def test_says_what_is_wrong(expression, message):
    assert problem(expression) == message


def test_a_broken_version_fails_the_selector():
    device = Device("gpu", attributes={"a.com/v": Version("one")})
    assert (
        problem("device.attributes['a.com'].v.major() > 0", device) == "'one' is not a semantic version such as 1.2.3"
    )


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("lists.range(200).all(a, lists.range(200).all(b, true))", "its loops take more than 10000 steps"),
        ("lists.range(9000).map(i, i) == []", TOO_COSTLY),
        ("lists.range(9000).all(i, isIP('::1'))", TOO_COSTLY),
        ("lists.range(100000).distinct() == []", TOO_COSTLY),
        ("sets.intersects(lists.range(50000), lists.range(50000))", TOO_COSTLY),
        (doubled("'ab'", "x + x", 26, "x.contains('c')"), TOO_COSTLY),
        (doubled("[1]", "[x, x, x, x]", 20, "x == x"), TOO_COSTLY),
        (doubled("device.driver", "x.replace('', x)", 5, "x == ''"), TOO_COSTLY),
        ("['ab']" + ".map(x, x + x + x + x)" * 20 + " == []", TOO_COSTLY),
        (
            "lists.range(900).exists(i, 'a'.matches('\\\\pL{9}' + string(i)))",
            "its regular expressions take too long",
        ),
    ],
    ids=lambda text: text[:40],
)
def test_nothing_runs_for_long(expression, message):
    assert problem(expression) == message


PIECES = [*"()[]{}.,?:+-!<", "==", "&&", " in ", "1", "2u", "1.5", "'a'", "b'a'", "null", "x", "device", OWN]
PIECES += ["size", "has", "string", "quantity", ".map", ".all", ".join", ".replace", ".sum", ".find", "cel.bind"]


@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join) | st.text())
def test_any_text_gives_an_answer_or_one_line(expression):
    try:
        outcome = matches(expression, DRIVER, GPU)
    except SelectorError as error:
        outcome = str(error)
    assert isinstance(outcome, bool) or (outcome.isprintable() and 0 < len(outcome) <= 200)


def test_the_library_is_loaded_on_first_use():
    check = "import sys, moorage.dra.cel; assert 'cel_expr_python' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_an_attribute_that_the_selector_does_not_read_cannot_fail_it():
    odd = Device("gpu-0", attributes={f"{DRIVER}/version": Version("1.2.3-202512251200001234567")})
    assert matches("device.driver != 'one that no other test names'", DRIVER, odd)
