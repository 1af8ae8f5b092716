"""Where the names of release 0.1.0 live now: the services, the commands, and the libraries that do I/O."""

MODULES: dict[str, str] = {}
"""Each module that has gone, with the one that has its names unless `NAMES` says otherwise."""

NAMES: dict[str, dict[str, str]] = {}
"""By the old module, the names that were renamed or that went to another module."""

MEMBERS: dict[str, dict[str, str]] = {}
"""By today's class, its old methods and attributes."""
