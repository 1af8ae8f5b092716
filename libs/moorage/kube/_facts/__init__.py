"""Turns Kubernetes objects into facts: the log's events that say what an object looks like now."""
