"""Geometry in JAX: rotations, skinning, grids, nearest neighbours, cameras and coordinate systems."""
