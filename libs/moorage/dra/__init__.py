"""Dynamic Resource Allocation: chooses the devices for a set of claims. The entry point is `search.Search`."""
