"""Whatever the API server accepts is usable. `tests/cluster/test_sizes.py` shows that it accepts these."""

from tests.support import claims, large_objects
from tests.support.manifests import node, pod


def test_the_last_attribute_of_the_last_device_of_a_large_slice_is_matched(world):
    large, last = large_objects.slice_with_long_attributes()
    world.add(node("n"), claims.device_class(), large)
    assert world.submit(*claims.with_claim(pod("p"), gpu=last)).node == "n"
    assert claims.given(world.claim("p")) == ["gpu-127"]


def test_a_claim_with_long_selectors_is_allocated(world):
    world.add(node("n"), claims.device_class(), claims.pool("n", claims.gpus(1)))
    assert world.submit(large_objects.claim_with_long_selectors("c"), pod("p", **claims.using("c"))).node == "n"


def test_a_pod_with_a_long_selector_finds_the_node_with_many_labels(world):
    world.add(node("a"), large_objects.node_with_many_labels("b"), node("c"))
    assert world.submit(large_objects.pod_with_a_long_selector("p")).node == "b"
