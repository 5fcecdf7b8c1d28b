"""Benchmarks of time and memory. `make bench` runs them all."""
