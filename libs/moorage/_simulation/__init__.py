"""Runs the real planner on a cluster in memory, for `moorage plan` and `moorage.api.simulate`.

`manifests` reads the files, `applying` does what the API server and the workload controllers would do with them,
`simulator` runs the planners, and `forecast` joins these steps and collects the result for each pod.
"""
