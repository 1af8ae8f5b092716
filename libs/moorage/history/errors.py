"""Why a question about the past has no answer."""


class HistoryError(Exception):
    """One line for a person: an export is damaged, or the log does not reach back to a moment."""
