"""The metrics of sections 7 and 8 of the paper, as functions of arrays and meshes with no file I/O."""
