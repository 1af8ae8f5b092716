"""Placement: filtering and scoring the nodes for one pod, and explaining why none fits."""
