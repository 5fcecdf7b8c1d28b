"""Software rendering of meshes, the preview animation and the HTML report."""
