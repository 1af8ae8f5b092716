"""A command's own kind of failure."""


class CommandError(Exception):
    """Printed as one line, with exit status 1."""
