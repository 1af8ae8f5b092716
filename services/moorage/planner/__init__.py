"""Chooses a node, zones and CPUs for each pod, or says why there are none."""
