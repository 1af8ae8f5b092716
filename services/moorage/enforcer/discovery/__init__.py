"""Discovers the machine's hardware. What cannot be read is left out or reported, and never stops the enforcer."""
