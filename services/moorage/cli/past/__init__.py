"""`moorage events` and `moorage replay`: what they read, work out and print."""
