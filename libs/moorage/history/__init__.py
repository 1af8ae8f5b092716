"""The past, from the bus or from an exported file: searching it, the cluster at a moment, and replay."""
