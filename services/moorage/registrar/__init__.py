"""Writes each node's NodeSLO and NodeResourceTopology, and tells each node's enforcer what to enforce."""
