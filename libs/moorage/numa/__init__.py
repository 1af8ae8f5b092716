"""Chooses the zones and CPUs that a pod gets on one machine. The entry point is `fit.fit`."""
