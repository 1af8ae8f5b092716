"""`moorage doctor`: checks a node or a cluster, and says how to fix what it finds."""
