"""The error that Moorage raises for input or a situation that the user can put right."""


class MoorageError(Exception):
    """A failure whose message names its cause. A command prints it as one line and exits with status 1."""
