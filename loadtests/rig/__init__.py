"""What the load tests stand on: a NATS cluster that can be broken, and the services as separate processes."""
