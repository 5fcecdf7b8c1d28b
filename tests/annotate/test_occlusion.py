import numpy as np
import pytest

from hi4d_jax.annotate.flags import make_occlusion_flags
from hi4d_jax.annotate.occlusion import Occlusions
from hi4d_jax.annotate.quality import FrameQuality
from tests.annotate.spheres import NO_HANDS, make_sphere

INSTANCE, PARTNER = make_sphere(-0.25), make_sphere(0.25)
IS_OBSERVED = INSTANCE.vertices[:, 0] < -0.03
HIDDEN_AREA = 2 * np.pi * 0.25 * 0.03  # of that spherical cap


@pytest.mark.parametrize(("body_radius", "sparsity", "expected"), [(0.2, 1, HIDDEN_AREA), (0.24, 1, 0), (0.2, 0, 0)])
def test_hidden_surface_is_cloth_only_far_from_the_body_and_on_a_sparse_rig(body_radius, sparsity, expected):
    body = make_sphere(-0.25, body_radius)
    occlusions = Occlusions.from_instance(INSTANCE, IS_OBSERVED, body, NO_HANDS, [PARTNER], sparsity)
    assert occlusions.cloth_areas.sum() == pytest.approx(expected, rel=0.05)


def test_flags_point_to_the_hidden_hand_and_the_hidden_cloth():
    hands = np.array([[-0.02, 0, 0], [-0.48, 0, 0]])
    occlusions = Occlusions.from_instance(INSTANCE, IS_OBSERVED, make_sphere(-0.25, 0.2), hands, [PARTNER], 1)
    quality = FrameQuality(1.0, 0.0, 0.0, 0, hidden_cloth_cm2=2000.0, hidden_hand_count=occlusions.hidden_hand_count)
    flags = make_occlusion_flags([INSTANCE], [occlusions], quality)
    assert occlusions.hidden_hand_count == 1 and quality.needs_check
    assert [flag.reason for flag in flags] == ["hidden_hand", "hidden_cloth"]
    assert all(flag.position[0] > -0.03 for flag in flags)
