"""One netlink socket to nftables. The kernel answers within the call that sends, so nothing here waits."""

import os
import socket
import struct
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from moorage.enforcer.nft.codec import Message, messages

_NETLINK_NETFILTER = 12
_SUBSYSTEM = 10
_ERROR, _DONE, _BEGIN, _END = 2, 3, 16, 17
_REQUEST, _ACK, _DUMP, _CREATE_AND_APPEND = 0x1, 0x4, 0x300, 0xC00
_SOL_NETLINK, _SHORT_ACKS = 270, 10
_SO_SNDBUFFORCE = 32
_ROOMY_BYTES = 128 * 1024


class Family(IntEnum):
    INET = 1
    NETDEV = 5
    BRIDGE = 7


class Thing(IntEnum):
    """A kind of nftables object, numbered as the message type that adds one.

    The next number gets, and the one after that deletes.
    """

    TABLE = 0
    CHAIN = 3
    RULE = 6
    MAP = 9
    ELEMENTS = 12


class Change(NamedTuple):
    """One addition or deletion in an nftables transaction."""

    thing: Thing
    attributes: bytes
    what: str
    """Names the change in the error, if the kernel refuses it."""
    deletes: bool = False


class Connection:
    """A netlink socket to nftables. A table that it owns lasts only until it is closed, however its process ends."""

    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK, _NETLINK_NETFILTER)
        self._socket.setsockopt(_SOL_NETLINK, _SHORT_ACKS, 1)

    def close(self) -> None:
        self._socket.close()

    def commit(self, family: Family, changes: Sequence[Change]) -> None:
        """Applies the changes as one transaction.

        Raises `OSError`, whose filename names the first change that was refused.
        """
        if not changes:
            return
        border = struct.pack(">BBH", 0, 0, _SUBSYSTEM)
        batch = [Message(_BEGIN, _REQUEST, 0, border)]
        for number, change in enumerate(changes, 1):
            flags = _REQUEST | (0 if change.deletes else _CREATE_AND_APPEND) | (_ACK if number == len(changes) else 0)
            batch.append(_request(change.thing + 2 * change.deletes, flags, number, family, change.attributes))
        batch.append(Message(_END, _REQUEST, len(batch), border))
        for answer in list(self._exchange(b"".join(message.encode() for message in batch))):
            _check(answer, changes[answer.sequence - 1].what if 0 < answer.sequence <= len(changes) else "the rules")

    def dump(self, family: Family, thing: Thing, within: bytes = b"") -> list[bytes]:
        """Lists the kernel's objects of one kind, each as its encoded attributes."""
        answers = list(self._exchange(_request(thing + 1, _REQUEST | _DUMP, 0, family, within).encode()))
        for answer in answers:
            _check(answer, "a listing")
        return [answer.body[4:] for answer in answers if answer.kind not in (_ERROR, _DONE)]

    def _exchange(self, data: bytes) -> Iterator[Message]:
        if len(data) > _ROOMY_BYTES:
            self._socket.setsockopt(socket.SOL_SOCKET, _SO_SNDBUFFORCE, len(data))
        self._socket.send(data)
        overrun = None
        while True:  # read to the end even after an error, or the next exchange would get the rest
            try:
                yield from messages(self._socket.recv(2**17))
            except BlockingIOError:
                break
            except OSError as error:
                if overrun:
                    raise
                overrun = error
        if overrun:
            raise overrun


def _request(kind: int, flags: int, sequence: int, family: Family, attributes: bytes) -> Message:
    return Message(_SUBSYSTEM << 8 | kind, flags, sequence, struct.pack(">BBH", family, 0, 0) + attributes)


def _check(answer: Message, what: str) -> None:
    if answer.kind in (_ERROR, _DONE) and (code := -struct.unpack_from("=i", answer.body)[0]):
        raise OSError(code, os.strerror(code), what)
