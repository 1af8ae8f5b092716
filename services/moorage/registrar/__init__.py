"""Keeps each node's records in Kubernetes, and tells each node what it should enforce."""
