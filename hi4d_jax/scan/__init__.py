"""Scan preprocessing: connected components, coordinate system, background removal and per-frame summaries."""
