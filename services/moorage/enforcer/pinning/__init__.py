"""Puts containers on their CPUs and memory: through NRI as they are made, and through their cgroups ever after."""
