"""nftables over netlink. pyroute2 cannot do this part: it drops the data of map elements, and has no ingress hook,
no cgroup level and no atomic batches. The numbers are those of the kernel's `linux/netfilter/nf_tables.h`.
"""
