"""Small pods on a cluster where much else is going wrong."""
