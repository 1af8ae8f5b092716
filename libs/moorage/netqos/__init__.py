"""Computes the traffic shaping that a node should have, from its desired state."""
