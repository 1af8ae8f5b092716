"""A node whose traffic is real, in namespaces of its own:

    pods ── node ── switch ── peer

The switch is the bottleneck, and has the deep queue that makes a flood hurt everyone behind it.
"""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any, NamedTuple

from pyroute2.netlink.exceptions import NetlinkError

from moorage.lab.errors import LabError
from moorage.lab.namespaces import Namespace

LINK = 500_000_000
"""The speed of the switch's ports, in bits per second."""
UPLINK = "up0"

_QUEUE_BYTES = 3 * 2**20
_GATEWAYS = "10.244.1.1", "fe80::1"


class Host(NamedTuple):
    """A node, pod or peer: its network namespace and addresses."""

    namespace: Namespace
    ipv4: str
    ipv6: str


class Wiring:
    def __init__(self, stack: ExitStack, queues: int = 1) -> None:
        """With several `queues`, the uplinks can take `mq` as a server's NIC does."""
        self._stack, self._queues = stack, queues
        self._pods = 0
        self.node = Host(self.new_namespace(), "192.0.2.1", "2001:db8::1")
        self.peer = Host(self.new_namespace(), "192.0.2.2", "2001:db8::2")
        self.switch = self.new_namespace()
        self.switch.configure(self._build_switch)
        for host in (self.node, self.peer):
            _address(host.namespace, UPLINK, f"{host.ipv4}/24", f"{host.ipv6}/64")
        _route(self.peer.namespace, UPLINK, {"10.244.1.0/24": self.node.ipv4, "fd00:1::/64": self.node.ipv6})
        self.node.namespace.set("ipv4/ip_forward", 1)
        self.node.namespace.set("ipv6/conf/all/forwarding", 1)

    def new_namespace(self) -> Namespace:
        return self._stack.enter_context(closing(Namespace()))

    def add_pod(self) -> Host:
        self._pods += 1
        number, node = self._pods + 1, self.node.namespace
        pod, name = Host(self.new_namespace(), f"10.244.1.{number}", f"fd00:1::{number}"), f"pod{number}"
        node.configure(lambda route: _cable(route, name, pod.namespace, "eth0"))
        _address(node, name, f"{_GATEWAYS[0]}/32", f"{_GATEWAYS[1]}/64")
        _route(node, name, {f"{pod.ipv4}/32": None, f"{pod.ipv6}/128": None})
        _address(pod.namespace, "eth0", f"{pod.ipv4}/32", f"{pod.ipv6}/128")
        _route(pod.namespace, "eth0", {f"{_GATEWAYS[0]}/32": None, "0.0.0.0/0": _GATEWAYS[0], "::/0": _GATEWAYS[1]})
        return pod

    def _build_switch(self, route: Any) -> None:
        route.link("add", ifname="bridge", kind="bridge", br_mcast_snooping=0, state="up")
        for name, host in (("node", self.node), ("peer", self.peer)):
            _cable(route, name, host.namespace, UPLINK, self._queues)
            route.link("set", index=_index(route, name), master=_index(route, "bridge"), state="up")
            route.tc("add", "tbf", _index(route, name), 0x10000, rate=LINK // 8, burst=32 * 1024, limit=_QUEUE_BYTES)


@contextmanager
def wiring(queues: int = 1) -> Iterator[Wiring]:
    with ExitStack() as stack:
        try:
            made = Wiring(stack, queues)
        except NetlinkError as error:
            raise LabError(f"the kernel refused a veth, a bridge or a tbf qdisc: {error.args[1]}") from None
        yield made


def _cable(route: Any, name: str, far: Namespace, far_name: str, queues: int = 1) -> None:
    counts = {"num_tx_queues": queues, "num_rx_queues": queues}
    route.link("add", ifname=name, kind="veth", peer={"ifname": far_name, "net_ns_fd": far.fd, **counts}, **counts)


def _address(namespace: Namespace, name: str, *prefixes: str) -> None:
    def work(route: Any) -> None:
        route.link("set", index=_index(route, name), state="up")
        for address, _, length in (prefix.partition("/") for prefix in prefixes):
            route.addr("add", index=_index(route, name), address=address, prefixlen=int(length))

    namespace.configure(work)


def _route(namespace: Namespace, name: str, gateways: dict[str, str | None]) -> None:
    def work(route: Any) -> None:
        for prefix, gateway in gateways.items():
            way = {"gateway": gateway} if gateway else {"scope": "link"}
            route.route("add", dst=prefix, oif=_index(route, name), **way)

    namespace.configure(work)


def _index(route: Any, name: str) -> int:
    return int(route.link_lookup(ifname=name)[0])
