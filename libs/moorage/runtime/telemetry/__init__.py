"""What a running service shows of itself: metrics, probes, logs and traces. All of it is per process."""
