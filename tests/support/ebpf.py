"""Compiles eBPF programs, and routes a wired node by one. Run as a module, it builds the enforcer's object."""

import socket
import struct
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

from moorage.enforcer._ebpf.loading import Loaded
from moorage.enforcer._ebpf.program import OBJECT
from moorage.enforcer._ebpf.syscalls import detach
from moorage.lab.wiring import UPLINK
from moorage.model.network import Direction

# With a later -mcpu than v2, the verifier accepts the program only from a process with CAP_PERFMON.
FLAGS = "-target bpfel-freestanding -mcpu=v2 -O2 -g0 -Wall -Werror"


def compile_to(target, source):
    command = [sys.executable, "-m", "ziglang", "cc", *FLAGS.split(), "-c", source.name, "-o", target]
    subprocess.run(command, cwd=source.parent, check=True)
    return target


@contextmanager
def host_routing(wired, *pods):
    """Routes the pods' IPv4 as Cilium does. Yields a function that puts those programs ahead of all others again."""
    with tempfile.TemporaryDirectory() as folder:
        loaded = Loaded(compile_to(Path(folder, "routing.o"), Path(__file__).with_name("host_routing.bpf.c")))
    call = wired.node.namespace.call
    names = {wired.peer.ipv4: UPLINK} | {pod.ipv4: f"pod{pod.ipv4.rpartition('.')[2]}" for pod in pods}
    index = call(lambda: {address: socket.if_nametoindex(name) for address, name in names.items()})
    loaded.maps["routes"].update({socket.inet_aton(key): struct.pack("I", each) for key, each in index.items()})
    hooks = [("from_pod", index[pod.ipv4], Direction.INGRESS) for pod in pods]
    hooks += [("from_uplink", index[wired.peer.ipv4], Direction.INGRESS)]
    hooks += [("to_uplink", index[wired.peer.ipv4], Direction.EGRESS)]

    def remove():
        for name, *hook in hooks:
            detach(loaded.programs[name].id, *hook)

    def put_ahead():
        remove()
        for name, *hook in hooks:
            loaded.programs[name].attach(*hook)

    with closing(loaded):
        call(put_ahead)
        try:
            yield lambda: call(put_ahead)
        finally:
            call(remove)


if __name__ == "__main__":
    compile_to(OBJECT, OBJECT.with_suffix(".c"))
