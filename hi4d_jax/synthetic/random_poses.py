"""Random standing, sitting or lying poses with any heading and no self-intersection."""

import numpy as np
from scipy.spatial.transform import Rotation

from hi4d_jax.body.model import BodyParams, Pose, make_body_mesh
from hi4d_jax.body.prior import LIMBS, get_joint_ranges, make_symmetric_pose
from hi4d_jax.synthetic.people import Person

STANCES = ("standing", "sitting", "lying")
SITTING_ROTATIONS = {(1, 2): (-1.4, 0, 0.15), (4, 5): (1.3, 0, 0), (3,): (0.1, 0, 0)}
ARM_SPREAD, DEFAULT_SPREAD = 0.85, 0.4  # interpolation factor from the relaxed angle to a uniform sample of its range
MAX_OCCLUDED_FRACTION = 0.05  # of the skin: the mouth, armpits and fingers are always near another surface


def sample_free_pose(person: Person, rng: np.random.Generator, stance: str = "standing") -> Pose:
    """Sample a pose on the floor y = 0, rejecting those in which the body intersects itself.

    Args:
        person: The body shape to test for self-intersection.
        rng: The source of randomness.
        stance: One of `STANCES`.
    """
    joint_count = len(person.body.parents)
    ranges, spread = get_joint_ranges(joint_count), np.full((joint_count, 1), DEFAULT_SPREAD)
    spread[np.ravel(LIMBS[:2])] = ARM_SPREAD
    while True:
        rotations = ranges.relaxed + spread * (rng.uniform(ranges.low, ranges.high) - ranges.relaxed)
        if stance == "sitting":
            sitting = make_symmetric_pose(SITTING_ROTATIONS, joint_count)
            rotations = np.where(sitting.any(1, keepdims=True), sitting + 0.4 * rotations, rotations)
        spin, heading = rng.uniform(-np.pi, np.pi, 2)
        tilt = -np.pi / 2 if stance == "lying" else rng.normal(0, 0.1)
        rotations[0] = Rotation.from_euler("yxy", [spin, tilt, heading]).as_rotvec()
        pose = Pose.from_arrays(rotations)
        skin = make_body_mesh(person.body, BodyParams.from_arrays(pose, person.betas))
        points, face_indices = skin.sample_surface(1000, rng)
        offset_points = points + 0.015 * skin.vertex_normals[skin.faces[face_indices, 0]]
        if skin.contains_points(offset_points).mean() < MAX_OCCLUDED_FRACTION:
            return Pose.from_arrays(rotations, [0, -skin.vertices[:, 1].min(), 0])
