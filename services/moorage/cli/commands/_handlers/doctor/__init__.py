"""`moorage doctor`."""
