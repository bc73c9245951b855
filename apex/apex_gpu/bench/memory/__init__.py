"""Benchmarks of `pool`, `compress`, `l2` and `spill`."""
