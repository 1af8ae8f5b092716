"""When waiting jobs will start, by running a copy of the planners forward."""
