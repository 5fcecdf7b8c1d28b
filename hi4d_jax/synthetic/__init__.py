"""Synthetic clips with per-person ground truth, for the demo and the tests. Units are metres, with +Y up."""
