"""A field that nobody has reviewed is found wherever it stands, and reported once."""

import msgspec

from moorage.kube._review import FieldReview
from tests.support.claims import gpus, pool
from tests.support.manifests import container, pod


def found(review, *manifests):
    return list(review.new_fields(msgspec.Raw(msgspec.json.encode(each)) for each in manifests))


def test_each_field_is_named_once_with_the_first_object_that_has_it():
    review = FieldReview("pods")
    ports = [{"containerPort": 1}, {"containerPort": 2, "hostRange": "1-9"}]
    newer = pod("newer", mustBeNear={"rack": "a"}, containers=[container(ports=ports)])
    assert found(review, pod("plain", 1, tolerations=None), newer, pod("second", mustBeNear={})) == [
        ("spec.containers.ports.hostRange", "default/newer"),
        ("spec.mustBeNear", "default/newer"),
    ]
    assert found(review, newer) == []
    assert found(review, pod("third", mustBeNear={}, initContainers=[container(ports=ports)])) == [
        ("spec.initContainers.ports.hostRange", "default/third")
    ]


def test_the_keys_of_maps_are_not_fields():
    manifest = pool("n", gpus(2))
    assert found(FieldReview("resourceslices"), manifest) == []
    for device in manifest["spec"]["devices"]:
        device["attributes"] = {device["name"]: {"float": 0.5}}
    assert [field for field, _ in found(FieldReview("resourceslices"), manifest)] == ["spec.devices.attributes.*.float"]


def test_an_object_that_is_nested_too_deeply_is_still_reviewed():
    deep = b'{"metadata":{"name":"c"},"spec":{"new":1,"config":' + b"[" * 5000 + b"]" * 5000 + b"}}"
    assert list(FieldReview("deviceclasses").new_fields([msgspec.Raw(deep)])) == [("spec.new", "c")]
