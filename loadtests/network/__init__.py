"""The load test of network QoS."""
