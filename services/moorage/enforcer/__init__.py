"""Makes one node match its desired state. It has no Kubernetes credentials, and reads only its own node's state."""
