import numpy as np

from hi4d_jax.avatar.meshing import extract_canonical_mesh
from hi4d_jax.avatar.model import (
    compute_occupancy,
)
from hi4d_jax.avatar.training import TrainingScan, train_avatar
from tests.avatar.scans import make_clothed_mesh, sample_near_surface


def test_train_avatar_generalizes_clothing_to_an_unseen_pose(avatar, body, random_pose, config):
    scans = [TrainingScan(pose, make_clothed_mesh(body, pose, 0.015)) for pose in map(random_pose, range(3))]
    trained, losses = train_avatar(avatar, scans, config.avatar)
    pose = random_pose(9)
    truth = make_clothed_mesh(body, pose, 0.015)
    points = sample_near_surface(truth, 4000, sigma=0.03)
    before, after = (
        np.mean((compute_occupancy(a, pose, points) > 0.5) == truth.contains_points(points)) for a in (avatar, trained)
    )
    assert before < 0.88 and after > 0.94
    assert losses[-5:].mean() < losses[0]
    assert not len(extract_canonical_mesh(trained, pose.rotations, 0.015).find_boundary_edges())
