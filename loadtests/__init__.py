"""Measurements of speed, as ratios from one run. They are not tests, and CI does not run them."""
