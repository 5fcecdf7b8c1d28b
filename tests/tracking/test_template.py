import numpy as np

from hi4d_jax.avatar.model import make_canonical_body
from hi4d_jax.tracking.template import make_posed_meshes


def test_make_template_preserves_every_finger(tracker, avatar, body):
    body_mesh = make_canonical_body(body, avatar.betas, avatar.skeleton.canonical)
    mesh = make_posed_meshes(tracker.templates, tracker.templates.cloud.surface.points)[0]
    assert mesh.compute_distance(body_mesh.vertices[np.asarray(body.weights)[:, 22:].sum(1) > 0.5]).max() < 0.01
