"""Gangs: who is in one, placing all of it or none, and looking after it afterwards."""
