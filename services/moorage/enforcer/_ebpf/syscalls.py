"""The few commands of bpf(2) that a tcx program needs. Every failure is an `OSError`, whose filename names the command.

Nothing here needs more than CAP_BPF and CAP_NET_ADMIN, nor a mounted bpffs. Opening a program or map by its id would
take CAP_SYS_ADMIN, so another process's program can only be detached.
"""

import ctypes
import errno
import os
import platform
import struct
from collections.abc import Mapping

from moorage.model.network import Direction

_NUMBERS = {"x86_64": 321, "aarch64": 280, "riscv64": 280, "ppc64le": 361}
"""bpf(2) on the little-endian machines."""
_MAP_CREATE, _LOOKUP, _UPDATE, _DELETE, _LOAD, _ATTACH, _DETACH, _INFO, _QUERY = 0, 1, 2, 3, 5, 8, 9, 15, 16
_SCHED_CLS = 3
_HOOKS = {Direction.INGRESS: 46, Direction.EGRESS: 47}
_FIRST, _AFTER_ID = 1 << 3, 1 << 4 | 1 << 5
_ATTRIBUTE_BYTES = 128
_MOST_PROGRAMS = 64

_libc = ctypes.CDLL(None, use_errno=True)

Field = int | bytes | ctypes.Array[ctypes.c_char]


class Map:
    """A map in the kernel, with a copy of the entries that this process has put there."""

    def __init__(self, name: str, kind: int, key_size: int, value_size: int, max_entries: int, flags: int) -> None:
        self._what, self._sizes = f"the eBPF map {name}", (key_size, value_size)
        self.fd, _ = _call(_MAP_CREATE, self._what, "5I8x16s", kind, *self._sizes, max_entries, flags, name.encode())
        self._entries: dict[bytes, bytes] = {}

    def __getitem__(self, key: bytes) -> bytes:
        value = ctypes.create_string_buffer(self._sizes[1])
        _call(_LOOKUP, self._what, "IQQ", self.fd, ctypes.create_string_buffer(key), value)
        return value.raw

    def update(self, entries: Mapping[bytes, bytes]) -> None:
        """Puts the entries that differ from what was last put."""
        for key, value in entries.items() - self._entries.items():
            assert (len(key), len(value)) == self._sizes, f"{self._what} has another layout"
            _call(_UPDATE, self._what, "IQQ", self.fd, *map(ctypes.create_string_buffer, (key, value)))
            self._entries[key] = value

    def keep_only(self, entries: Mapping[bytes, bytes]) -> None:
        for key in self._entries.keys() - entries.keys():
            _call(_DELETE, self._what, "IQ", self.fd, ctypes.create_string_buffer(key))
            del self._entries[key]


class Program:
    """A program that the kernel's verifier has accepted."""

    def __init__(self, name: str, code: bytes) -> None:
        what, info = f"the eBPF program {name}", ctypes.create_string_buffer(8)
        buffers = ctypes.create_string_buffer(code), ctypes.create_string_buffer(b"")  # no helper asks for a licence
        self.fd, _ = _call(_LOAD, what, "2I2Q24x16s", _SCHED_CLS, len(code) // 8, *buffers, name.encode()[:15])
        _call(_INFO, what, "2IQ", self.fd, len(info), info)
        self.id: int = struct.unpack("2I", info.raw)[1]

    def attach(self, ifindex: int, direction: Direction) -> None:
        """Attaches it ahead of all others. With no link object it stays when this process ends."""
        _call(_ATTACH, "attaching an eBPF program", "4I", ifindex, self.fd, _HOOKS[direction], _FIRST)


def attached(ifindex: int, direction: Direction) -> list[int]:
    """The ids of an interface's tcx programs, in the order in which they run."""
    return _query(ifindex, direction)[0]


def detach(program_id: int, ifindex: int, direction: Direction) -> None:
    """Detaches the program if it is there. It is named by its position, so this fails if the list changes meanwhile."""
    ids, revision = _query(ifindex, direction)
    if program_id in ids:
        flags, before = (_AFTER_ID, ids[at - 1]) if (at := ids.index(program_id)) else (_FIRST, 0)
        _call(_DETACH, "detaching an eBPF program", "6IQ", ifindex, 0, _HOOKS[direction], flags, 0, before, revision)


def _query(ifindex: int, direction: Direction) -> tuple[list[int], int]:
    ids = ctypes.create_string_buffer(4 * _MOST_PROGRAMS)
    fields = ifindex, _HOOKS[direction], 0, 0, ids, _MOST_PROGRAMS, 0
    _, (*_, count, revision) = _call(_QUERY, "a list of tcx programs", "4IQI28xQ", *fields)
    return list(struct.unpack_from(f"{count}I", ids.raw)), revision


def _call(command: int, what: str, layout: str, *fields: Field) -> tuple[int, tuple[int, ...]]:
    """Passes buffers by address. Returns the result, and the fields as the kernel left them."""
    if (number := _NUMBERS.get(platform.machine())) is None:
        raise OSError(errno.ENOSYS, f"not built for {platform.machine()}", what)
    values = (ctypes.addressof(each) if isinstance(each, ctypes.Array) else each for each in fields)
    attributes = ctypes.create_string_buffer(struct.pack(layout, *values), _ATTRIBUTE_BYTES)
    if (result := _libc.syscall(number, command, attributes, _ATTRIBUTE_BYTES)) < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code), what)
    return result, struct.unpack_from(layout, attributes.raw)
