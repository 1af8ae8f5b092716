"""Turns results into text and tables for a terminal."""
