"""Pins containers to their CPUs and memory: through NRI when they are created, and through their cgroups after that."""
