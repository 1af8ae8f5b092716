"""The eBPF back end of network QoS, which leaves the qdisc of an uplink alone."""
