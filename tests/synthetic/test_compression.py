"""The ground truth of people who press against each other."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hi4d_jax.mesh.triangle_mesh import concatenate_meshes
from hi4d_jax.synthetic.compression import compress_people
from tests.synthetic.shapes import make_ellipsoid


def compute_indentations(people):
    instances = compress_people(people, 0.005, np.random.default_rng(0))
    pairs = zip(people, instances, strict=True)
    return [person.compute_distance(instance.vertices).max() for person, instance in pairs]


def test_thin_part_indents_thick_part_and_keeps_its_shape():
    torso, hand = make_ellipsoid((0, 0, 0), 0.15), make_ellipsoid((0.15, 0, 0), (0.015, 0.08, 0.04))
    torso_indentation, hand_indentation = compute_indentations([torso, hand])
    assert torso_indentation > 0.013 and hand_indentation < 0.002


def test_equally_thick_parts_share_the_penetration():
    spheres = [make_ellipsoid((x, 0, 0), 0.1) for x in (-0.09, 0.09)]
    assert compute_indentations(spheres) == pytest.approx([0.01, 0.01], abs=0.002)


def test_self_intersection_leaves_no_interior_surface():
    person = concatenate_meshes([make_ellipsoid((x, 0, 0), 0.1) for x in (-0.05, 0.05)])
    (instance,) = compress_people([person], 0.01, np.random.default_rng(0))
    assert instance.area == pytest.approx(0.75 * person.area, rel=0.02)


@settings(max_examples=15)
@given(
    radii=st.lists(st.floats(0.04, 0.15), min_size=2, max_size=3),
    penetration=st.floats(-0.01, 0.03),
    seed=st.integers(0, 1000),
)
def test_instances_are_closed_disjoint_and_inside_their_people(radii, penetration, seed):
    rng = np.random.default_rng(seed)
    directions = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    centers = [np.zeros(3)] + [(radii[0] + radii[i] - penetration) * directions[i] for i in range(1, len(radii))]
    people = [make_ellipsoid(center, radius) for center, radius in zip(centers, radii, strict=True)]
    instances = compress_people(people, 0.01, rng)
    for person, instance in zip(people, instances, strict=True):
        assert instance.is_closed and instance.volume > 0.5 * person.volume
        assert person.compute_signed_distance(instance.vertices).max() < 0.001
        assert not any(other.contains_points(instance.vertices).any() for other in instances if other is not instance)
