"""`moorage explain`: what the log says about one pod, and what its state gives when it is derived again."""
