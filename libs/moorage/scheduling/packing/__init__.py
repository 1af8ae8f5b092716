"""The strategy LeastFragmented: place each pod where it takes the least from pods like those seen so far."""
