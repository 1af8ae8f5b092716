"""`moorage plan`: plays Kubernetes' part around a real planner, in memory, and reports what that decides."""
