"""Gangs: which pods belong to one, what its minimum is, and what its PodGroup should report."""
