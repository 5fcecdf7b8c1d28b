"""Readers and writers of external file formats: meshes, textures, calibrations, keypoints and body models.

The packages that this one imports do no file I/O. The formats that this project defines are in `hi4d_jax.results`.
"""
