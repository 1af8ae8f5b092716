"""Every event on the log, its subject, and how a reader makes sense of a sequence of them."""
