"""What each command does with its parsed flags. A command imports its handler only when it runs."""
