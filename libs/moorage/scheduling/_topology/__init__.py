"""Places jobs by the network: which rules bind a job's pods, and the search for their domains."""
