"""How tightly each strategy packs. `python -m loadtests.packing` runs it."""
