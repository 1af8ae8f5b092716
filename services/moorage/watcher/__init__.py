"""Turns Kubernetes objects into slim facts. It is the only service that watches."""
