"""Declares and validates command-line flags. It imports nothing heavy, since `--help` loads it."""
