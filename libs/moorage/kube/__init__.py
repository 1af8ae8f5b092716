"""The Kubernetes API server: credentials, requests, watches and leases."""
