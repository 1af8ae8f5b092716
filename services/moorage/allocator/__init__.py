"""The one writer of ResourceClaims: it checks each decision against its own ledger, and carries it out."""
