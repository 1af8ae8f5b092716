"""Adapters for the signatures of release 0.1.0 that have changed. They may import any layer."""
