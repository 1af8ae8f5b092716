# Puts a pinned pod in the emptiest zone and node, where the default takes the fullest.
strategies:
  numa: LeastAllocated
