"""Runs the real planner on a cluster in memory, for `moorage plan`, `moorage simulate` and `moorage.api.simulate`.

`manifests` reads the files, `applying` does what the API server and the workload controllers would do with them,
`simulator` runs the planners, and `forecast` joins these steps and collects the result for each pod. `traces` runs
jobs through the same planners over weeks of virtual time.
"""
