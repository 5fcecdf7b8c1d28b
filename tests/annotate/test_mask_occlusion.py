import igl
import numpy as np
import trimesh

from hi4d_jax.annotate.labels import BACKGROUND_LABEL
from hi4d_jax.annotate.masks import render_label_images
from hi4d_jax.geometry.cameras import make_look_at_camera
from hi4d_jax.mesh.triangle_mesh import Mesh, concatenate_meshes
from tests.annotate.spheres import make_sphere


def test_render_label_images_matches_a_ray_cast_with_occlusion():
    camera = make_look_at_camera("0", np.array([-1.6, 0.3, 0.7]), np.zeros(3), 150, (120, 90))
    box = trimesh.creation.box((0.3, 0.9, 0.3))  # its few large faces cross the sphere and leave the image
    people = [
        make_sphere(-0.24),
        Mesh.from_arrays(box.vertices, box.faces),
        make_sphere(-2.2),
    ]  # the last is behind the camera
    scene, face_labels = (
        concatenate_meshes(people),
        np.repeat([0, 1, 2, BACKGROUND_LABEL], [*(len(mesh.faces) for mesh in people), 1]),
    )
    rays = camera.compute_rays(np.indices(camera.size).T.reshape(-1, 2).astype(float))
    tree = igl.AABB()
    tree.init(scene.vertices, scene.faces)
    origins = np.tile(camera.center, (len(rays), 1))
    expected = face_labels[tree.intersect_ray_first(scene.vertices, scene.faces, origins, rays)[0]]
    actual = render_label_images(people, [camera])[0].ravel()
    assert set(expected) == {BACKGROUND_LABEL, 0, 1}
    for person in (0, 1):
        assert ((actual == person) & (expected == person)).sum() / (
            (actual == person) | (expected == person)
        ).sum() > 0.999
