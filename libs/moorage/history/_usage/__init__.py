"""Who has used what: from the facts in the log, and from summaries of those that were trimmed."""
