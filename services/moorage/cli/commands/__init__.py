"""The commands and their flags. A command imports what it runs only when it runs, which keeps `--help` quick."""
