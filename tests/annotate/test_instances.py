import numpy as np
import pytest
import trimesh

from hi4d_jax import Config, Weights
from hi4d_jax.annotate.bridges import CaptureModel
from hi4d_jax.annotate.frame import split_scan
from hi4d_jax.annotate.instances import cut_instances
from hi4d_jax.annotate.labels import BACKGROUND_LABEL, label_scan
from hi4d_jax.annotate.quality import assess_frame
from hi4d_jax.mesh.triangle_mesh import Mesh, concatenate_meshes
from hi4d_jax.scan.frame import Scan
from hi4d_jax.synthetic.capture import simulate_capture
from tests.annotate.spheres import NO_HANDS, SPHERES, capture_spheres, make_sphere


@pytest.mark.parametrize("is_rough", [False, True])
def test_cut_instances_returns_closed_meshes_with_their_occluded_side(is_rough):
    raw, truth = capture_spheres()
    if is_rough:  # holes, debris, and faces that point inwards
        raw = concatenate_meshes([raw.extract_subset(raw.vertices[:, 1] > -0.245), make_sphere(3, 0.04)])
        raw = Mesh.from_arrays(raw.vertices, raw.faces[:, ::-1])
    scan = Scan.from_mesh(raw)
    labels = label_scan(scan, SPHERES)
    x, is_off_seam = scan.mesh.vertices[:, 0], np.abs(scan.mesh.vertices[:, 0]) > 0.003
    np.testing.assert_array_equal(
        labels.person[is_off_seam], np.select([x < 0, x < 0.7, x < 2], [0, 1, 2], BACKGROUND_LABEL)[is_off_seam]
    )
    assert labels.confidence[~is_off_seam].mean() < 0.4 < 0.9 < np.median(labels.confidence)

    people = cut_instances(scan, labels, SPHERES, 0.006)
    for actual, expected in zip(people, truth, strict=True):
        assert trimesh.Trimesh(actual.vertices, actual.faces, process=False).is_watertight
        assert len(actual.split_components(0)) == 1
        assert actual.compute_distance(expected.vertices[expected.vertices[:, 1] > -0.24]).max() < 0.003
    assert people[0].vertices[:, 0].max() < 5e-4 and people[1].vertices[:, 0].min() > -5e-4


@pytest.mark.parametrize("bridge_width", [0.0, 0.016, 0.06])
def test_split_scan_removes_a_bridge_of_any_width(monkeypatch, bridge_width):
    monkeypatch.setattr("hi4d_jax.synthetic.capture.BRIDGE_WIDTH", bridge_width)
    raw, truth = simulate_capture(SPHERES[:2], 0.006, np.random.default_rng(0))
    scan = Scan.from_mesh(raw)
    people, uncut = split_scan(
        scan, label_scan(scan, SPHERES[:2]), SPHERES[:2], Config(weights=Weights(web=bridge_width)), CaptureModel()
    )
    assert not uncut and not assess_frame(scan, label_scan(scan, SPHERES[:2]), NO_HANDS, bridge_width).is_uncertain
    assert (
        max(expected.compute_distance(actual.vertices).max() for actual, expected in zip(people, truth, strict=True))
        < 0.003
    )
