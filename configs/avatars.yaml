# Each person's mesh is their posed avatar, as in the paper, with one topology for the whole clip.
instances: avatar
