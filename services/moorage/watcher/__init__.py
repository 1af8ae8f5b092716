"""Turns Kubernetes objects into facts, with only the fields that Moorage reads. It is the only service that watches."""
