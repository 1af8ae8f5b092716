"""Objects that the API server accepts, and whose facts are large."""

from tests.support import claims
from tests.support.manifests import node, pod


def slice_with_long_attributes():
    """128 devices with 32 attributes each, whose names and values are as long as they may be."""
    domain = "d" * 55 + ".example"
    devices = [
        claims.device(f"gpu-{n}", attributes={f"{domain}/{'a' * 30}{k:02}": f"{n:064}" for k in range(32)})
        for n in range(128)
    ]
    last = claims.option(1, f'device.attributes["{domain}"].{"a" * 30}31 == "{127:064}"')
    return claims.pool("n", devices), last


def claim_with_long_selectors(name):
    return claims.claim(name, gpu=claims.option(1, *["true //" + "x" * 10_000] * 30))


LABELS = {f"key-{n}": "v" for n in range(25_000)}


def node_with_many_labels(name):
    return node(name, LABELS)


def pod_with_a_long_selector(name):
    """Its fact takes more than 1 MiB, and only a node with all of `LABELS` suits it."""
    return pod(name, 1, nodeSelector=LABELS)
