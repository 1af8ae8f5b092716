"""Questions put to a planner's state that leave it as it was: how one node is judged, and what would make a pod fit."""
