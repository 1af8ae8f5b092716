"""The custom resource definitions that Moorage ships."""

from importlib.resources import files
from typing import Any

import msgspec

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


def definition(plural: str) -> dict[str, Any]:
    return msgspec.yaml.decode(files(__name__).joinpath(f"{plural}.yaml").read_bytes(), type=dict[str, Any])
