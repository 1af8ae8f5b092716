"""Runs services in this process: settings from flags, the event loop, logs, metrics and signals."""
