"""How a configuration is refused."""


class ConfigError(Exception):
    """One line for an operator. At start it ends the process; on a reload the last good configuration stays."""
