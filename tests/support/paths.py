"""The ways in and out of a wired node, beside plain routing."""

from moorage.lab.traffic import between
from tests.support.site import shell

NAT = """nft -f - <<END
table inet cni {
  chain out { type nat hook postrouting priority 100; ip daddr 192.0.2.3 masquerade; ip6 daddr 2001:db8::3 masquerade; }
  chain in { type nat hook prerouting priority -100; tcp dport 30001 dnat ip to 10.244.1.2:7000; }
}
END"""
TUNNEL = """ip link add vx0 type vxlan id 1 dstport 8472 local 192.0.2.{0} remote 192.0.2.{1} dev up0
ip addr add 10.244.2.{0}/24 dev vx0; ip link set vx0 up"""
LIMITED = {"koordinator.sh/networkQOS": '{"egressLimit": "200M"}'}


def add_nat_and_a_tunnel(site):
    site.shell(f"{NAT}\n{TUNNEL.format(1, 2)}")
    more = "ip addr add 192.0.2.3/24 dev up0; ip addr add 2001:db8::3/64 dev up0"
    back = "ip rule add from 10.244.2.2 lookup 9; ip route add default via 10.244.2.1 table 9"
    shell(site.peer.namespace, f"{more}\n{TUNNEL.format(2, 1)}\n{back}")


def by_each_path(site, pod):
    paths = {"routed": "192.0.2.2", "masqueraded": "192.0.2.3", "VXLAN": "10.244.2.2"}
    paths |= {"routed IPv6": "2001:db8::2", "masqueraded IPv6": "2001:db8::3"}
    return {path: site.leaves_of(between(pod, site.peer, address)) for path, address in paths.items()}
