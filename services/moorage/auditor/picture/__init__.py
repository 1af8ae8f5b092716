"""The cluster as people look at it. No I/O: events go in, and pages of plain structs come out."""
