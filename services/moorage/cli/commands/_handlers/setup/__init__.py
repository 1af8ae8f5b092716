"""What an installation needs once, and a chart cannot hold: secrets, and APIs that may be someone else's."""
