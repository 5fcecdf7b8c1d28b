"""The cut of scans whose hidden surface a rig made up."""

import numpy as np
import pytest

from hi4d_jax import Config
from hi4d_jax.annotate.bridges import CaptureModel, estimate_compliance_contrast, measure_bridge_spread
from hi4d_jax.annotate.flags import find_observed_vertices, find_suspect_vertices, make_flags
from hi4d_jax.annotate.frame import split_scan
from hi4d_jax.annotate.labels import label_scan
from hi4d_jax.annotate.quality import FitErrors, FrameQuality, assess_frame
from hi4d_jax.mesh.isosurface import extract_isosurfaces
from hi4d_jax.mesh.triangle_mesh import Mesh, compute_lengths
from hi4d_jax.scan.frame import Scan
from hi4d_jax.synthetic.capture import BRIDGE_WIDTH, simulate_capture
from tests.annotate.spheres import NO_HANDS, SPHERES, capture_spheres, make_sphere

CENTERS = np.array([[-0.28, 0, 0], [0.28, 0, 0]])  # 6 cm apart at the nearest
AVATARS = [make_sphere(x) for x in CENTERS[:, 0]]
EVIDENCE = [np.interp(np.abs(avatar.vertices[:, 0]), (0.06, 0.11), (0, 1)) for avatar in AVATARS]
SPARSE_RIG = CaptureModel(sparsity=1.0, compliance_contrast=1.0)


def make_bridged_scan(bridge_radius, dent_depth=0.0):
    """Join the spheres by a cylinder, and dent the first beside it by `dent_depth` metres."""
    dent_center = CENTERS[0] + (0.25 + 0.04 - dent_depth) * np.array([np.cos(0.18), np.sin(0.18), 0])

    def compute_distances(points):
        spheres = np.min([compute_lengths(points - center) - 0.25 for center in CENTERS], axis=0)
        bridge = np.maximum(compute_lengths(points[:, 1:]) - bridge_radius, np.abs(points[:, 0]) - 0.2)
        dent = 0.04 - compute_lengths(points - dent_center) if dent_depth else -1
        return np.maximum(np.minimum(spheres, bridge), dent)[None]

    corner = np.array([0.56, 0.28, 0.28])
    return Scan.from_mesh(extract_isosurfaces(compute_distances, -corner, corner, 0.008)[0])


def compute_radial_errors(instances):
    return np.concatenate([compute_lengths(x.vertices - c) - 0.25 for x, c in zip(instances, CENTERS, strict=True)])


@pytest.mark.parametrize(("bridge_radius", "dent_depth"), [(0.11, 0), (0.012, 0.015)])
def test_bridges_and_dents_without_evidence_are_replaced_by_the_avatars(bridge_radius, dent_depth):
    scan = make_bridged_scan(bridge_radius, dent_depth)
    labels = label_scan(scan, AVATARS, EVIDENCE)
    instances, uncut = split_scan(scan, labels, AVATARS, Config(), SPARSE_RIG)
    assert not uncut and all(mesh.is_closed and len(mesh.split_components(0)) == 1 for mesh in instances)
    assert np.abs(compute_radial_errors(instances)).max() < 0.004
    assert (labels.person == (scan.mesh.vertices[:, 0] > 0))[np.abs(scan.mesh.vertices[:, 0]) > 0.002].all()

    is_observed, x = find_observed_vertices(instances[0], scan.mesh, labels), instances[0].vertices[:, 0]
    assert is_observed[x < -0.15].all() and not is_observed[x > -0.05].any()
    trusting = split_scan(scan, label_scan(scan, AVATARS), AVATARS, Config(), SPARSE_RIG)[0]
    assert np.abs(compute_radial_errors(trusting)).max() > 0.01


def test_a_bridge_raises_no_flag_but_an_avatar_outside_the_scan_does():
    scan = make_bridged_scan(0.06)
    labels = label_scan(scan, AVATARS, EVIDENCE)
    assert not assess_frame(scan, labels, NO_HANDS, BRIDGE_WIDTH).needs_check

    swelling = 1 + 0.1 * (1 - EVIDENCE[1][:, None])
    avatars = [AVATARS[0], Mesh((AVATARS[1].vertices - CENTERS[1]) * swelling + CENTERS[1], AVATARS[1].faces)]
    labels = label_scan(scan, avatars, EVIDENCE)
    errors = FitErrors.from_labels(scan, labels, NO_HANDS, BRIDGE_WIDTH)
    flag, cut_flag = make_flags(scan.mesh, labels, errors, FrameQuality.from_errors(errors, labels), [0])
    assert (flag.reason, flag.person, cut_flag.reason, cut_flag.person) == ("hidden_surface", 1, "cut", 0)
    assert 0 < flag.position[0] < 0.1 and -0.1 < cut_flag.position[0] < 0
    is_suspect, x = find_suspect_vertices(avatars[1], scan.mesh, labels, errors), avatars[1].vertices[:, 0]
    assert is_suspect[x < 0.04].mean() > 0.8 and not is_suspect[x > 0.15].any()


@pytest.mark.parametrize(("contrast", "min_dent", "max_dent"), [(0.0, 0.008, 0.012), (1.0, 0.017, 0.021)])
def test_a_thin_part_holds_its_shape_against_a_thick_one(contrast, min_dent, max_dent):
    avatars = [make_sphere(-0.25), make_sphere(0.015, 0.035)]  # 2 cm of overlap
    scan = Scan.from_mesh(simulate_capture(avatars, 0.005, np.random.default_rng(0))[0])
    config, capture = Config(cut_cell=0.004), CaptureModel(1.0, contrast)
    thick, thin = split_scan(scan, label_scan(scan, avatars), avatars, config, capture)[0]
    assert min_dent < -thin.vertices[:, 0].min() < max_dent
    assert thick.compute_distance(thin.vertices[[thin.vertices[:, 0].argmin()]])[0] < 0.001


def test_only_bridges_of_one_width_are_taken_for_equal_compliance():
    uniform, varied = Scan.from_mesh(capture_spheres()[0]), make_bridged_scan(0.11)
    varied = Scan.from_mesh(Mesh(varied.mesh.vertices * [1, 1, 0.8], varied.mesh.faces))
    assert estimate_compliance_contrast([measure_bridge_spread(uniform.mesh, label_scan(uniform, SPHERES))]) == 0
    assert estimate_compliance_contrast([measure_bridge_spread(varied.mesh, label_scan(varied, AVATARS))]) == 1
    assert estimate_compliance_contrast([]) == 1
