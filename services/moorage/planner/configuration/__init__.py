"""The configuration file: its format, its checks, and following it as it changes."""
