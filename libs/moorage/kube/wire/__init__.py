"""Kubernetes and Koordinator formats. They are parsed here, once, into the model, and go no further."""
