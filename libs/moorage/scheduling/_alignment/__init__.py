"""Alignment: choosing a pod's NUMA zones, CPUs and devices together, on one node."""
