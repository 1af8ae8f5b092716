"""The cluster's state, arranged for display. It does no I/O: events go in, and pages of plain structs come out."""
