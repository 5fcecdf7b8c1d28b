from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hi4d_jax.fitting.correspondences import find_correspondences
from hi4d_jax.tracking.rig import MAX_BRIDGE_WIDTH, RigState, compute_evidence
from tests.tracking.scenes import BACK_TO_BACK, pose_surfaces


@given(st.lists(st.tuples(st.floats(0, MAX_BRIDGE_WIDTH), st.integers(0, 300)), max_size=10))
def test_add_measurement_gives_the_weighted_mean(measurements):
    rig = prior = RigState.from_prior()
    for measurement in measurements:
        rig = rig.add_measurement(RigState(*np.float32([*measurement, 0])))
    widths, counts = np.array([(prior.bridge_width, prior.sample_count), *measurements]).T
    assert rig.bridge_width == pytest.approx(np.average(widths, weights=counts), abs=1e-6)
    assert 0 <= rig.sparsity <= 1


def test_from_matches_measures_the_narrow_bridges_of_a_smooth_union(tracker, back_to_back_scan):
    rig = RigState.from_matches(
        find_correspondences(pose_surfaces(tracker, BACK_TO_BACK), back_to_back_scan, 8192, 0.008)
    )
    assert rig.is_measured and 0.007 < rig.bridge_width < 0.015 and rig.sparsity == 0


def test_only_a_sparse_rig_has_no_evidence_between_people(tracker):
    surfaces, templates = pose_surfaces(tracker, BACK_TO_BACK), tracker.templates
    dense, sparse = (np.asarray(compute_evidence(surfaces, templates, RigState.from_prior(x))) for x in (0.01, 0.03))
    x, y, _ = np.abs(surfaces.points[0] - np.array([0, 0.1, 0])).T
    is_torso, facing = (x < 0.08) & (y < 0.15), np.asarray(surfaces.normals[0, :, 2])
    assert dense.min() == 1
    assert sparse[0, is_torso & (facing < -0.8)].mean() < 0.02 and sparse[0, is_torso & (facing > 0.8)].mean() > 0.95
    loose = compute_evidence(
        surfaces, replace(templates, looseness=1 + 0 * templates.looseness), RigState.from_prior(0.03)
    )
    assert (loose >= sparse).all() and loose.mean() > sparse.mean() + 0.03


def test_matches_without_evidence_have_no_weight_unless_pinned(tracker, back_to_back_scan):
    surfaces = pose_surfaces(tracker, BACK_TO_BACK)
    surfaces = replace(surfaces, evidence=np.float32([[0], [1]]) * np.ones(surfaces.points.shape[:2], np.float32))
    scan = replace(back_to_back_scan, pin_labels=back_to_back_scan.pin_labels.at[0].set(0))
    matches = find_correspondences(surfaces, scan, 1024, 0.02)
    weights, labels = np.asarray(matches.to_model_weight), np.asarray(matches.labels)
    assert weights[0] > 0 and not weights[1:][labels[1:] == 0].any() and weights[labels == 1].mean() > 0.8
    assert not matches.to_scan_weight[0].any() and matches.to_scan_weight[1].any()


def test_a_clip_with_hardly_any_contact_has_the_sparsity_of_its_scans():
    unmeasured, measured = (RigState.from_measurements([(0.02, n), (0.05, n)], np.float32(0.25)) for n in (5, 500))
    assert not unmeasured.is_measured and unmeasured.sparsity == 0.25
    assert measured.is_measured and measured.bridge_width == pytest.approx(0.035) and measured.sparsity == 1
