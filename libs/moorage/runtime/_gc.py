"""Tunes Python's garbage collector for a process that keeps a large cluster in memory."""

import gc


def raise_gc_thresholds() -> None:
    """Makes collections rare. Most objects live long and form no cycles, so rescanning them often is wasted work."""
    gc.set_threshold(20_000, 20, 20)
