"""Triangle meshes on the host (NumPy): repair, queries, booleans, isosurfaces, rasterization and textures."""
