"""Carries out decisions: binds pods, fences them, and tells their owners."""
