"""Finds out what the machine has. Whatever cannot be read is left out or named, and never stops the enforcer."""
