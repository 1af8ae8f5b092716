"""The log on NATS JetStream: writing, reading, sharing out work, checkpoints and trimming."""
