"""Tells GPUs from other resources and devices, by the names that their vendors use."""

import re
from collections.abc import Mapping
from functools import lru_cache

_RESOURCE = re.compile(r"(?!koordinator\.sh/)[^/]+/gpu|nvidia\.com/(gpu\.shared|mig-.+)|gpu\.intel\.com/(i915|xe)")
"""Koordinator's `gpu` counts hundredths of one."""
_DRIVER_PREFIX = "gpu."


@lru_cache(maxsize=1024)
def is_gpu_resource(resource: str) -> bool:
    return _RESOURCE.fullmatch(resource) is not None


def is_gpu_driver(driver: str) -> bool:
    return driver.startswith(_DRIVER_PREFIX)


def names_gpu_driver(selector: str) -> bool:
    """Whether a CEL selector has a GPU driver's name as a string, as the DeviceClasses of those drivers do."""
    return f'"{_DRIVER_PREFIX}' in selector or f"'{_DRIVER_PREFIX}" in selector


def gpus_requested(requests: Mapping[str, int]) -> int:
    """How many GPUs these requests ask for as extended resources."""
    return sum([amount for resource, amount in requests.items() if is_gpu_resource(resource)])
