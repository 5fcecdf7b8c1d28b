"""Neural avatars: fields, correspondence search, training and meshing."""
