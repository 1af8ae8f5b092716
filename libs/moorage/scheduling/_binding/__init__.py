"""Binding: the writes that follow a placement, from claims and volumes to the Binding itself."""
