"""A throwaway Kubernetes control plane with simulated nodes, for the demo, tests and load tests."""
