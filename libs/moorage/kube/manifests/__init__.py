"""The manifests that Moorage ships and also reads itself. `deploy/k8s` links to them."""

from importlib.resources import files
from typing import Any

import msgspec

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


def shipped(name: str) -> dict[str, Any]:
    return msgspec.yaml.decode(files(__name__).joinpath(f"{name}.yaml").read_bytes(), type=dict[str, Any])
