"""The error for a configuration that cannot be used."""


class ConfigError(Exception):
    """A fault in the configuration. At start it ends the process; on a reload the last good configuration stays."""
