import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorage.model.cpusets import format_cpus, members, parse_cpus
from moorage.model.protobuf import delimited, field, fields, joined
from moorage.model.quantities import LARGEST, describe_amount, format_amount, format_exact, parse_amount, parse_exact
from moorage.model.values import InvalidValueError
from tests.support.manifests import container, pod
from tests.support.world import fact_of


@pytest.mark.parametrize(
    ("resource", "text", "amount"),
    [
        ("cpu", "2", 2000),
        ("cpu", "0.1", 100),
        ("cpu", ".5", 500),
        ("cpu", "250m", 250),
        ("cpu", "1u", 1),
        ("memory", "1.5Gi", 3 * 2**29),
        ("memory", "129e6", 129_000_000),
        ("memory", "1E", 10**18),
        ("memory", "1E3", 1000),
        ("memory", "100m", 1),
        ("memory", "+5k", 5000),
        ("memory", "1e999", LARGEST),
    ],
)
def test_quantities(resource, text, amount):
    assert parse_amount(resource, text) == amount


@pytest.mark.parametrize("text", ["", "Gi", "-1", "1 Gi", "1gi", "1K", "1e", "1.2.3", "1e9999", "٣", "1\n"])
def test_a_bad_quantity_is_named(text):
    with pytest.raises(InvalidValueError, match="memory is"):
        parse_amount("memory", text)


@given(st.sampled_from(["cpu", "memory", "hugepages-2Mi", "example.com/gpu"]), st.integers(0, LARGEST))
def test_amounts_survive_formatting(resource, amount):
    assert parse_amount(resource, format_amount(resource, amount)) == amount


@given(st.integers(0, 2**70))
def test_exact_amounts_survive_formatting(billionths):
    assert parse_exact(format_exact(billionths)) == billionths


@pytest.mark.parametrize("text", ["40Gi", "1500m", "3", "10G", "0"])
def test_exact_amounts_keep_their_usual_spelling(text):
    assert format_exact(parse_exact(text)) == text


def test_protobuf_of_every_wire_type_is_kept_byte_for_byte():
    message = b"\x08\x96\x01" + b"\x11" + bytes(8) + b"\x1d" + bytes(4) + delimited(300, b"x" * 200)
    assert (joined(fields(message)), field(message, 300), field(message, 9)) == (message, b"x" * 200, b"")
    with pytest.raises(ValueError, match="past the end"):
        list(fields(message[:-1]))


def test_free_memory_is_never_described_as_more_than_it_is():
    assert describe_amount("memory", 2**31 - 1) == "1.99Gi"


@given(st.sets(st.integers(0, 300)))
def test_cpu_sets_survive_formatting(cpus):
    assert list(members(parse_cpus(format_cpus(sum(1 << cpu for cpu in cpus))))) == sorted(cpus)


def test_cpu_lists_are_normalised():
    assert format_cpus(parse_cpus("8, 0-1,2,9,11\n")) == "0-2,8-9,11"


@pytest.mark.parametrize("text", ["a", "1-", "-1", "3-1", "1,,2", "0-65536"])
def test_a_bad_cpu_list_is_named(text):
    with pytest.raises(InvalidValueError, match=text):
        parse_cpus(text)


def sidecar(cpu):
    return container("sidecar", cpu, restartPolicy="Always")


def resizing(actual, reason=None):
    conditions = [{"type": "PodResizePending", "reason": reason}] if reason else []
    return {
        "conditions": conditions,
        "containerStatuses": [{"name": "main", "resources": {"requests": {"cpu": actual}}}],
    }


@pytest.mark.parametrize(
    ("spec", "status", "millicores"),
    [
        ({"containers": [container("a", 1), container("b", 2)]}, {}, 3000),
        ({"initContainers": [container("a", 5), container("b", 4)]}, {}, 5000),
        ({"initContainers": [container("a", 4), sidecar(1)]}, {}, 4000),
        ({"initContainers": [sidecar(1), container("a", 4)]}, {}, 5000),
        ({"resources": {"requests": {"cpu": "6"}}, "overhead": {"cpu": "100m"}}, {}, 6100),
        ({"resources": {"requests": {"memory": "1Gi"}}}, {}, 2000),
        ({}, resizing("4"), 4000),
        ({}, resizing("1", "Deferred"), 2000),
        ({}, resizing("1", "Infeasible"), 1000),
    ],
)
def test_what_a_pod_of_two_cpus_requests_in_all(spec, status, millicores):
    assert fact_of(pod("p", 2, **spec) | {"status": status}).pod.requests["cpu"] == millicores
