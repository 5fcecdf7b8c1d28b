import pytest

from hi4d_jax.fitting.correspondences import find_correspondences
from hi4d_jax.scan.frame import Scan
from hi4d_jax.tracking.template import make_posed_meshes
from tests.tracking.scenes import BACK_TO_BACK, pose_surfaces


@pytest.mark.parametrize("person", [0, 1])
def test_sample_passes_pins_that_override_the_nearest_person(tracker, person):
    surfaces = pose_surfaces(tracker, BACK_TO_BACK)
    mesh = make_posed_meshes(tracker.templates, surfaces.points)[0]
    samples = tracker.sample(Scan.from_mesh(mesh, pins={int(mesh.vertices[:, 2].argmax()): person}))
    matches = find_correspondences(surfaces, samples, 1024, 0.02)
    assert matches.labels[0] == person and matches.to_model_weight[0] > 1
