"""Asks NVML about the GPUs. It runs as a process of its own, since a call on a failing GPU can hang for ever.

It answers each line on its input with one line of JSON, and ends where there is no NVML.
"""

import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
import pynvml
from msgspec.structs import replace

from moorage.enforcer.discovery.gpus import Answer
from moorage.model.hardware import GpuUsage, PciDevice

_FATAL = (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED)
_ABSENT = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)


_RECOVERY_ACTION = 230
"""The field with what a critical Xid has left the GPU in need of. Waiting for Xids would hold NVML open."""
_REMEDIES = {
    2: "a reboot of the node",
    3: "its peer-to-peer traffic drained",
    5: "its IMEX domain recovered",
    7: "a reboot of the node",
}


def main() -> None:
    known: dict[int, PciDevice] = {}
    for _ in sys.stdin:
        try:
            pynvml.nvmlInit()
        except pynvml.NVMLError as error:
            if error.value not in _ABSENT:
                _say(Answer(cannot_start=str(error)))
            return
        answer = _survey(known)
        pynvml.nvmlShutdown()  # a GPU that is held open cannot be reset, change its MIG mode or lose its driver
        _say(answer)


def _survey(known: dict[int, PciDevice]) -> Answer:
    """Updates `known`, the GPUs by NVML's index."""
    handles, unnamed, count = {}, {}, pynvml.nvmlDeviceGetCount()
    for index in range(count):
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            known[index] = _describe(handle)
            handles[index] = handle
        except pynvml.NVMLError as error:  # a GPU that has fallen off the bus cannot even be identified
            if index in known:
                known[index] = replace(known[index], fault=str(error))
            elif error.value != pynvml.NVML_ERROR_NO_PERMISSION:
                unnamed[index] = str(error)
    present = {known[index].uuid for index in handles}
    for index in [
        index for index, gpu in known.items() if index >= count or (index not in handles and gpu.uuid in present)
    ]:
        del known[index]  # a GPU has left the driver, as for VFIO, and NVML has numbered the others anew
    for index, handle in handles.items():
        others = {known[other].address: handles[other] for other in handles if other != index}
        known[index] = replace(known[index], peers=tuple(sorted(set(_peers(handle, others)))))
    return Answer(tuple(known.values()), unnamed, usage=tuple(_usage(each, known[n]) for n, each in handles.items()))


def _say(answer: Answer) -> None:
    print(msgspec.json.encode(answer).decode(), flush=True)


def _describe(handle: Any) -> PciDevice:
    address, uuid = _address(pynvml.nvmlDeviceGetPciInfo(handle)), pynvml.nvmlDeviceGetUUID(handle)
    fault = _fault(handle) or _needed_recovery(handle)
    return PciDevice(address, "gpu", name=pynvml.nvmlDeviceGetName(handle), uuid=uuid, fault=fault)


def _usage(handle: Any, gpu: PciDevice) -> GpuUsage:
    usage = GpuUsage(gpu.uuid, gpu.address)
    with suppress(pynvml.NVMLError):
        usage = replace(usage, busy_percent=float(pynvml.nvmlDeviceGetUtilizationRates(handle).gpu))
    with suppress(pynvml.NVMLError):
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
        usage = replace(usage, used_bytes=memory.used, total_bytes=memory.total)
    return usage


def _needed_recovery(handle: Any) -> str:
    """Empty if the GPU needs none, or its driver is too old to tell."""
    with suppress(pynvml.NVMLError):
        [field] = pynvml.nvmlDeviceGetFieldValues(handle, [_RECOVERY_ACTION])
        if field.nvmlReturn == pynvml.NVML_SUCCESS and field.value.uiVal:
            return f"after a critical error it needs {_REMEDIES.get(field.value.uiVal, 'a reset')}"
    return ""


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
