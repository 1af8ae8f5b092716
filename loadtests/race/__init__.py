"""Races Moorage against the real kube-scheduler, and against bare API writes: `python -m loadtests.race --help`."""
