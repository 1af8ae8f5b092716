"""Actions: the ways to start a job, tried in order until one succeeds."""
