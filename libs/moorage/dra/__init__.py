"""Which devices a set of claims gets. `search.Search` is the way in."""
