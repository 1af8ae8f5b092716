"""Keeps programs that were written against release 0.1.0 working, after its modules and names have moved.

The tables in `scheduling.py` and `services.py` say where each old name lives now. `aliases.py` serves them, with a
DeprecationWarning, and `v0_1/` has adapters for the signatures that changed. mypy sees no alias, so new code cannot
use one.
"""

from moorage._compat.aliases import keep_old_members, keep_old_modules, keep_old_names

__all__ = ["keep_old_members", "keep_old_modules", "keep_old_names"]
