"""Reads the log, from NATS or from an export: search, the cluster at a past moment, explanation and replay."""
