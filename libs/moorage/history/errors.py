"""The error for a question that the log cannot answer."""


class HistoryError(Exception):
    """An export is damaged, or the log does not reach back to a moment. The message is one line for the user."""
