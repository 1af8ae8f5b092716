"""Packing: the algorithm of the strategy LeastFragmented, which leaves room that coming pods can use."""
