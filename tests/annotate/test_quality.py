import numpy as np
import trimesh

from hi4d_jax.annotate.labels import label_scan
from hi4d_jax.annotate.quality import assess_frame
from hi4d_jax.mesh.triangle_mesh import Mesh
from hi4d_jax.scan.frame import Scan
from hi4d_jax.synthetic.capture import BRIDGE_WIDTH, simulate_capture
from tests.annotate.spheres import NO_HANDS, SPHERES, capture_spheres, make_sphere


def make_bumpy_pair(height):
    """Return a scan and its labels. Near the second sphere, the first exceeds its avatar by `height(y, z)`."""
    sphere = trimesh.creation.icosphere(6, 0.25)
    x, y, z = sphere.vertices.T
    inflation = 1 + np.interp(x, [0.15, 0.2, 0.225, 0.24], [0, 1, 1, 0]) * height(y, z) / 0.25
    first = Mesh.from_arrays(sphere.vertices * inflation[:, None] - [0.24, 0, 0], sphere.faces)
    scan = Scan.from_mesh(simulate_capture([first, SPHERES[1]], 0.004, np.random.default_rng(0))[0])
    return scan, label_scan(scan, SPHERES[:2])


def test_assess_frame_flags_unmodeled_fingers_but_not_a_higher_smooth_bulge():
    fingers, bulge = (
        make_bumpy_pair(lambda y, z: 0.007 * np.sin(z / 0.005) * (y > 0)),
        make_bumpy_pair(lambda y, z: 0.009),
    )
    hand = [NO_HANDS, np.array([[0, 0.1, 0]])]  # of the second person, whose fingers are labelled as the first
    assert fingers[1].fit_distance.max() < bulge[1].fit_distance.max()
    assert (
        assess_frame(*fingers, hand, BRIDGE_WIDTH).needs_check
        and not assess_frame(*bulge, hand, BRIDGE_WIDTH).is_uncertain
    )
    assert not assess_frame(*fingers, NO_HANDS, BRIDGE_WIDTH).needs_check  # as cloth folds, they have less weight
    own_hand, no_hand, other_hand = (assess_frame(*fingers, x, BRIDGE_WIDTH) for x in (hand[::-1], NO_HANDS, hand))
    assert no_hand.uncertain_cm2 <= own_hand.uncertain_cm2 < other_hand.uncertain_cm2 / 2


def test_assess_frame_flags_a_poor_fit_at_the_contact():
    scan = Scan.from_mesh(capture_spheres()[0])
    assert assess_frame(scan, label_scan(scan, [make_sphere(-0.265), *SPHERES[1:]]), NO_HANDS, BRIDGE_WIDTH).needs_check
