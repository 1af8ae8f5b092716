"""The auditor: answers questions about the log, over HTTP. It writes nothing."""
