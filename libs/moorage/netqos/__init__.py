"""From a node's desired state to the shaping that it should have."""
