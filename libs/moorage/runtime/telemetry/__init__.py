"""Metrics, health probes, logs and traces. All of them are per process."""
