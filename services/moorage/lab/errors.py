"""The lab's one kind of failure."""


class LabError(Exception):
    """A program could not be fetched or started. The message says what to do."""
