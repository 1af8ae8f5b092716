"""Asks NVML about the GPUs. It runs as a process of its own, since a call on a failing GPU can hang for ever.

It answers each line on its input with one line of JSON, and ends at once where there is no NVML.
"""

import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
import pynvml
from msgspec.structs import replace

from moorage.enforcer.discovery.gpus import Answer
from moorage.model.hardware import PciDevice

_FATAL = (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED)
_ABSENT = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)


def main() -> None:
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        if error.value not in _ABSENT:
            _say(Answer(cannot_start=str(error)))
        return
    known: dict[int, PciDevice] = {}
    for _ in sys.stdin:
        handles, unnamed = {}, {}
        for index in range(pynvml.nvmlDeviceGetCount()):
            try:
                handle = pynvml.nvmlDeviceGetHandleByIndex(index)
                known[index] = _describe(handle)
                handles[index] = handle
            except pynvml.NVMLError as error:  # a GPU that has fallen off the bus cannot even be identified
                if index in known:
                    known[index] = replace(known[index], fault=str(error))
                elif error.value != pynvml.NVML_ERROR_NO_PERMISSION:
                    unnamed[index] = str(error)
        for index, handle in handles.items():
            others = {known[other].address: handles[other] for other in handles if other != index}
            known[index] = replace(known[index], peers=tuple(sorted(set(_peers(handle, others)))))
        _say(Answer(tuple(known.values()), unnamed))


def _say(answer: Answer) -> None:
    print(msgspec.json.encode(answer).decode(), flush=True)


def _describe(handle: Any) -> PciDevice:
    address, uuid = _address(pynvml.nvmlDeviceGetPciInfo(handle)), pynvml.nvmlDeviceGetUUID(handle)
    return PciDevice(address, "gpu", name=pynvml.nvmlDeviceGetName(handle), uuid=uuid, fault=_fault(handle))


def _fault(handle: Any) -> str:
    """The GPU's fault, or an empty string.

    A GPU that remaps rows isolates its memory errors, so uncorrectable errors count only on older ones.
    """
    try:
        try:
            *_, pending, failed = pynvml.nvmlDeviceGetRemappedRows(handle)
            return (
                "remapping a memory row failed"
                if failed
                else "it needs a reset to remap a memory row"
                if pending
                else ""
            )
        except pynvml.NVMLError as error:
            if error.value in _FATAL:
                raise
        errors = pynvml.nvmlDeviceGetTotalEccErrors(
            handle, pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC
        )
        return "it has uncorrectable memory errors" if errors else ""
    except pynvml.NVMLError as error:
        return str(error) if error.value in _FATAL else ""


def _peers(handle: Any, others: dict[str, Any]) -> Iterator[str]:
    """The addresses of the GPUs that this one reaches by NVLink, directly or through an NVSwitch."""
    for link in range(pynvml.NVML_NVLINK_MAX_LINKS):
        with suppress(pynvml.NVMLError):
            if pynvml.nvmlDeviceGetNvLinkState(handle, link):
                yield from {_address(pynvml.nvmlDeviceGetNvLinkRemotePciInfo(handle, link))} & others.keys()
    for address, other in others.items():
        with suppress(pynvml.NVMLError):
            if (
                pynvml.nvmlDeviceGetP2PStatus(handle, other, pynvml.NVML_P2P_CAPS_INDEX_NVLINK)
                == pynvml.NVML_P2P_STATUS_OK
            ):
                yield address


def _address(info: Any) -> str:
    """The PCI address as sysfs writes it, with four digits for the domain where NVML has eight."""
    domain, _, rest = str(info.busId).lower().partition(":")
    return f"{domain.lstrip('0'):0>4}:{rest}"


if __name__ == "__main__":
    main()
